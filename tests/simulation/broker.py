"""Redis's and Celery's part: messages, chords, timers and notices, any of which may be lost, late or doubled."""

from collections import defaultdict
from dataclasses import dataclass

from ctxmesh.engine.effects import ExecuteMessage, ResumeMessage
from tests.simulation.timeline import EPOCH


@dataclass
class Chord:
    callback: ResumeMessage
    members_left: int


class Broker:
    def __init__(self, outside, chance, database, workers):
        self._outside, self._chance, self._database, self._workers = outside, chance, database, workers
        self.flush()

    def flush(self):
        self.queue = []
        """The messages that wait for a worker with room, each with its chord."""
        self._sent_at, self._timers = {}, set()

    def receive(self, effects):
        if self._chance.happens("effects.lost"):
            return
        for timer in effects.timers_set:
            self._timers.add(timer)
            self._outside.call_at((timer.at - EPOCH).total_seconds() + self._chance.latency(), self._fire, timer)
        self._timers.difference_update(effects.timers_cleared)
        for worker in self._workers if effects.aborts else ():
            worker.call_later(self._chance.latency("message.late"), worker.hear_of_aborts, effects.aborts)
        self._admit(
            [*effects.executes, *map(ExecuteMessage.of, self._database.due_runs() if effects.backlogged else ())]
        )
        for message in effects.resumes:
            self._send(message)

    def forget_lost(self, age):
        self._sent_at = {key: at for key, at in self._sent_at.items() if at > self._outside.time() - age}

    def acknowledge(self, chord, callback):
        """A task has returned the `resume` that is to follow it, if any is."""
        if chord:
            chord.members_left -= 1
            if chord.members_left == 0:
                self._send(chord.callback)
        if callback and not (chord and chord.callback == callback):
            self._send(callback)
        self.hand_out()

    def hand_out(self):
        dice = self._chance.dice
        while self.queue and (takers := [each for each in self._workers if each.has_room()]):
            message, chord = self.queue.pop(dice.randrange(len(self.queue)))
            self._sent_at.pop(message, None)
            dice.choice(takers).take(message, chord)

    def _admit(self, messages):
        by_parent = defaultdict(list)
        for message in messages:
            if message not in self._sent_at:
                self._sent_at[message] = self._outside.time()
                by_parent[ResumeMessage(message.namespace, message.parent_id)].append(message)
        for parent, members in by_parent.items():
            chord = Chord(parent, len(members)) if parent.run_id and len(members) > 1 else None
            for message in members:
                self._send(message, chord)

    def _send(self, message, chord=None):
        chance = self._chance
        for _ in range(0 if chance.happens("message.lost") else 1 + chance.happens("message.doubled")):
            self._outside.call_later(chance.latency("message.late"), self._arrive, message, chord)

    def _arrive(self, message, chord):
        self.queue.append((message, chord))
        self.hand_out()

    def _fire(self, timer):
        if timer in self._timers:
            self._timers.remove(timer)
            if self._workers:
                self._chance.dice.choice(self._workers).wake(timer.run_id)
