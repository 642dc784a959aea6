"""Seeded damage to a good document. Most of it stays good, so the damage gets past the first check."""

import copy

ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 2**31, 2**63, -(2**63) - 1, 10**400, 0.5, -0.0, 1e308, 5e-324),
    *(
        "",
        " ",
        "\0",
        "a\0b",
        "\ud800",
        "\n",
        "é😀",
        "\u202e",
        "a" * 70,
        "a" * 5000,
        "*",
        "../..",
        "%s{0}",
        "'\"\\",
        "(",
    ),
    *("input", "steps", "error", "item", "1 / 0", "http://[", "http://127.0.0.1:99999", "#", "#/$defs/none"),
    *([], [None], [[]], [{}], ["\0"], {}, {"": ""}, {"\0": "\ud800"}, {"\ud800": 1}, {"type": []}, {"$ref": "#"}),
]


def places(value):
    """Each container in `value`, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(dice, document):
    document = copy.deepcopy(document)
    for _ in range(dice.choice([1, 1, 1, 2, 3])):
        if not (everywhere := list(places(document))):
            break
        (container, key), (other, other_key) = dice.choice(everywhere), dice.choice(everywhere)
        alike = [each for each in [*ODD_VALUES, *(c[k] for c, k in everywhere)] if type(each) is type(container[key])]
        match dice.randrange(7):
            case 0:
                del container[key]
            case 1:
                container[key] = copy.deepcopy(other[other_key])
            case 2 if isinstance(container, list):
                container.append(copy.deepcopy(container[key]))
            case 2:
                container[dice.choice([each for each in ODD_VALUES if isinstance(each, str)])] = container.pop(key)
            case 3:
                container[key] = copy.deepcopy(dice.choice(ODD_VALUES))
            case _:
                container[key] = copy.deepcopy(dice.choice(alike))
    return document


def garbled(dice, text):
    """Bytes with a few cut out, doubled or replaced."""
    pieces = [
        b"",
        b"\0",
        b"\xff",
        b"\t",
        b"\n",
        b"\r",
        b": ",
        b"- ",
        b"&a ",
        b"*a",
        b"!!",
        b"<<: ",
        b"? ",
        b"|\n",
        b"%",
    ]
    pieces += [b"---\n", b"...\n", b"[", b"}", b'"', b"'", b"\\", b"#", b"\\ud800", b"\xef\xbb\xbf", b"1e999", b"NaN"]
    for _ in range(dice.randint(1, 3)):
        start = dice.randrange(len(text) + 1)
        end = start + dice.choice([0, 0, 1, 20])
        text = text[:start] + dice.choice([*pieces, text[start:end] * 2]) + text[end:]
    return text
