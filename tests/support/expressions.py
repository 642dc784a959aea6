"""Random CEL expressions of a chosen type, over an `input` that fits `SCHEMA`."""

import re

from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.cel import Evaluator, Scope

SCHEMA = {
    "type": "object",
    "properties": {
        "flag": {"type": "boolean"},
        "count": {"type": "integer"},
        "score": {"type": "number"},
        "text": {"type": "string"},
        "counts": {"type": "array", "items": {"type": "integer"}},
        "words": {"type": "array", "items": {"type": "string"}},
        "order": {"$ref": "#/$defs/order"},
        "orders": {"type": "array", "items": {"$ref": "#/$defs/order"}},
    },
    "$defs": {"order": {"type": "object", "properties": {"total": {"type": "number"}, "note": {"type": "string"}}}},
}

# For each type, its leaves and its compound forms. `<T>` stands for any expression of type T.
STANDARD = {
    "bool": (
        ["true", "false", "input.flag", "has(input.order.note)"],
        [
            *(f"<{kind}> {op} <{kind}>" for kind in ("int", "double", "string", "uint") for op in ("<", ">=", "==")),
            *("!<bool>", "<bool> && <bool>", "<bool> || <bool> && <bool>", "<bool> != <bool>", "<ints> == <ints>"),
            *("<int> in <ints>", "<string> in <strings>", "<string> in <order>", "<order> == <order>"),
            *("<string>.contains(<string>)", "<string>.startsWith(<string>)", "<string>.endsWith(<string>)"),
            *("<string>.matches('^[a-c]+,?')", "<time> > <time>", "<span> <= <span>", "type(<int>) == int"),
            *("<ints>.all(x, 6 / x > <int>)", "<ints>.exists(x, 6 / x < <int>)", "<ints>.exists_one(x, x == <int>)"),
            *("<maybe>.hasValue()", "<maybe> == <maybe>", "has(input.orders[?<int>].note)", "math.isFinite(<double>)"),
            *("math.isNaN(<double>)", "math.isInf(<double>)", "optional.ofNonZeroValue(<string>).hasValue()"),
        ],
    ),
    "int": (
        ["0", "1", "2", "-3", "0x10", "9223372036854775807", "input.count"],
        [
            *(f"<int> {op} <int>" for op in "+-*/%"),
            *("<int> - <int> * <int> - <int>", "-<int>", "size(<string>)", "<ints>.size()", "<ints>[<int>]"),
            *("int(<double>)", "int(<uint>)", "int(string(<int>))", "size(bytes(<string>))", "int(<time>)"),
            *("<string>.indexOf('b')", "<time>.getDayOfYear()", "<time>.getHours('+05:30')", "<span>.getMinutes()"),
            *("<maybe>.orValue(<int>)", "<maybe>.value()", "cel.bind(y, <int>, <bool> ? y * y : <int>)"),
            *("math.greatest(<int>, <int>, <int>)", "math.least(<ints> + [7])", "math.abs(<int>)", "math.sign(<int>)"),
            *(f"math.bit{name}(<int>, <int>)" for name in ("And", "Or", "Xor", "ShiftLeft", "ShiftRight")),
            *("math.bitNot(<int>)", "input.`count`", "<time>.getFullYear()"),
        ],
    ),
    "uint": (
        ["0u", "3u", "18446744073709551615u"],
        [
            *(f"<uint> {op} <uint>" for op in "+-*/%"),
            "uint(<int>)",
            "math.bitNot(<uint>)",
            "math.bitShiftLeft(<uint>, <int>)",
        ],
    ),
    "double": (
        ["0.0", "0.5", "-2.0", ".25e2", "input.score"],
        [
            *(f"<double> {op} <double>" for op in "+-*/"),
            "-<double>",
            "double(<int>)",
            "<order>.total",
            *(f"math.{name}(<double>)" for name in ("ceil", "floor", "round", "trunc", "abs", "sign", "sqrt")),
            *("math.least(<double>, <double>)", "input.orders[?<int>].total.orValue(<double>)"),
        ],
    ),
    "string": (
        ["''", "'a'", '"b,c"', r"'\u00e9\n\x41\101'", r"r'\d'", "'''x'y'''", "input.text"],
        [
            *("<string> + <string>", "string(<int>)", "string(<bool>)", "string(<time>)", "<strings>[<int>]"),
            *("<string>.lowerAscii()", "<string>.upperAscii()", "<string>.trim()", "<string>.replace('a', <string>)"),
            *("<strings>.join(<string>)", "<strings>.join()", "<string>.substring(<int>)", "<order>.note"),
            *("<order>.?note.orValue(<string>)", "<string>.reverse()", "strings.quote(<string>)", "string(<span>)"),
            *("'%s, %d%% %s'.format([<string>, <int>, <ints>])", "'%.2f %e %f'.format([<double>, <double>, <int>])"),
            *("'%x %X %o %b %b'.format([<int>, <string>, <uint>, <int>, <bool>])", "base64.encode(bytes(<string>))"),
            *("'%s'.format([{'b': <bool>, 'a': [null, <time>]}])", "string(base64.decode('w6k') + bytes(<string>))"),
        ],
    ),
    "ints": (
        ["[]", "[1, 0, 2]", "input.counts"],
        [
            *("[<int>, <int>,]", "<ints> + <ints>", "<ints>.map(x, x + <int>)", "<ints>.filter(x, x > <int>)"),
            *("<ints>.map(x, x != 0, <int> / x)", "<strings>.map(s, size(s))", "<ints>.map(x, [x].map(x, -x)[0] + x)"),
            *("[?<maybe>, <int>]", "[<maybe>, <maybe>].unwrapOpt()", "lists.range(<int> % 5)", "<ints>.distinct()"),
            *("<ints>.sort()", "<ints>.sortBy(x, -x)", "<ints>.reverse()", "<ints>.slice(<int>, <int>)"),
            "[<ints>, <ints>].flatten()",
        ],
    ),
    "strings": (
        ["['a', 'b']", "input.words"],
        ["<string>.split(',')", "<string>.split(',', 2)", "[<string>]", "<strings>.sort()"],
    ),
    "maybe": (
        ["optional.none()", "input.?count", "input.counts[?1]"],
        [
            *("optional.of(<int>)", "optional.ofNonZeroValue(<int>)", "<maybe>.or(<maybe>)", "<ints>[?<int>]"),
            *("<maybe>.optMap(x, x + <int>)", "<maybe>.optFlatMap(x, <ints>[?x])", "<ints>.first()", "<ints>.last()"),
            *("{?'a': <maybe>}.?a", "<order>.?note.optMap(s, size(s))"),
        ],
    ),
    "order": (["input.order"], ["input.orders[<int>]", "{'total': <double>, 'note': <string>}"]),
    "time": (["timestamp('2030-02-28T23:30:00+01:00')"], ["<time> + <span>", "<time> - <span>"]),
    "span": (["duration('1h30m')", "duration('-45s')", "duration('2000000h')"], ["<span> + <span>", "<time> - <time>"]),
}

# What the reference implementation lacks, each beside a longer way to say it that it has. `<T1>` is the same in both.
EQUIVALENTS = [
    ("<ints1>.all(i, v, i < v)", "lists.range(size(<ints1>)).all(i, i < <ints1>[i])"),
    ("<ints1>.exists(i, v, 6 / v == i + 2)", "lists.range(size(<ints1>)).exists(i, 6 / <ints1>[i] == i + 2)"),
    ("<ints1>.existsOne(i, v, i == v)", "lists.range(size(<ints1>)).exists_one(i, i == <ints1>[i])"),
    ("<order1>.exists(k, v, v == <string1>)", "<order1>.exists(k, <order1>[k] == <string1>)"),
    ("<ints1>.transformList(i, v, i > 0, v - i)", "lists.range(size(<ints1>)).map(i, i > 0, <ints1>[i] - i)"),
    ("<order1>.transformMap(k, v, k == 'total', [v])", "{'total': [<order1>.total]}"),
    ("<ints1>.transformMap(i, v, -v)[?<int1>].orValue(9)", "<ints1>.map(v, -v)[?<int1>].orValue(9)"),
    ("[<string1>, <string2>].transformMapEntry(i, v, {v: i})", "{<string1>: 0, <string2>: 1}"),
    ("sets.contains(<ints1>, <ints2>)", "[<ints1>].all(a, <ints2>.all(x, x in a))"),
    ("sets.intersects(<ints1>, <ints2>)", "[<ints1>].all(a, <ints2>.exists(x, x in a))"),
    ("sets.equivalent(<ints1>, <ints2>)", "<ints1>.distinct().sort() == <ints2>.distinct().sort()"),
    ("<strings1>.isSorted()", "<strings1> == <strings1>.sort()"),
    (
        "[<ints1>.indexOf(<int1>), <ints1>.lastIndexOf(<int1>)]",
        "cel.bind(x, [<int1>], size(x) == 1 ? cel.bind(at, lists.range(size(<ints1>)).filter(i, <ints1>[i] == x[0]),"
        " [at.first().orValue(-1), at.last().orValue(-1)]) : [])",
    ),
]

# What JSON's one number type adds, and functions that the reference implementation lacks.
EXTENSIONS = {
    "bool": ["<int> < <double>", "<double> == <int>", "<int> != null", "<order> == null", "<double> in <ints>"],
    "int": ["<ints>.sum()", "<ints>.max()", "<string>.lastIndexOf(<string>)", "<ints>[<double>]"],
    "double": ["<int> * <double>", "<double> / <int>", "<double> % <int>", "input.orders.map(o, o.total).sum()"],
    "string": ["string(<double>)", "<string>.find('[a-z]+')", "<strings>.min()", "<string>.charAt(<int>)"],
    "strings": ["<string>.findAll('[a-z]*')", "<order>.transformList(k, v, k)"],
    "ints": ["<ints>.transformList(i, v, i + v)", "<ints>.slice(0, <double>)"],
}


def expression(random, kind, depth, *, extended=False, mistakes=0.0):
    """`mistakes` is the chance that a part is of a random type instead of the right one."""
    if random.random() < mistakes:
        kind = random.choice(list(STANDARD))
    leaves, forms = STANDARD[kind]
    if depth == 0 or random.random() < 0.15:
        return random.choice(leaves)
    forms = [*forms, f"<bool> ? <{kind}> : <{kind}>", *(EXTENSIONS.get(kind, []) if extended else [])]

    def part(match):
        return f"({expression(random, match[1], depth - 1, extended=extended, mistakes=mistakes)})"

    return re.sub(r"<(\w+)>", part, random.choice(forms))


def data(random, *, loose_numbers=False):
    """With `loose_numbers`, a whole number is written as `2` or as `2.0` whatever its schema says."""

    def written(number):
        return random.choice([int, float])(number) if loose_numbers and number % 1 == 0 else number

    def count():
        return written(random.randint(-2, 4))

    def text():
        return "".join(random.choices("abB, é😀", k=random.randint(0, 5)))

    def order():
        return {"total": written(random.randint(-4, 9) / 2)} | ({"note": text()} if random.random() < 0.7 else {})

    def some(make):
        return [make() for _ in range(random.randint(0, 4))]

    scalars = {"flag": random.random() < 0.5, "count": count(), "score": order()["total"], "text": text()}
    return scalars | {"counts": some(count), "words": some(text), "order": order(), "orders": some(order)}


def evaluate(source, value=None, schema=None):
    spec = WorkflowSpec.parse({"registryRef": "main", "inputSchema": schema, "steps": [{"name": "only"}]})
    return Evaluator(spec, {}).evaluate(source, Scope(lambda: value, {}))
