"""One run of one task: the operator "read", chained to the operator "write"."""

from coordd.v1.checkpoint_pb2 import CHECKPOINT_KIND_REGULAR, Piece, Tagged
from coordd.v1.source_pb2 import SourceEvent, SourceReport, SourceRequest, Split

PAGE = 1000  # splits in one request, which keeps it under 1 MiB


class Attempt:
    def __init__(self, deployment, source, sink, send):
        self.id, self.task = deployment.attempt, deployment.task
        self.source, self.sink = source, sink
        self.send = lambda **body: send(attempt=self.id, **body)

        # The state: split id to position. A piece is "POSITION ID".
        self.splits = {}
        for piece in (p for s in deployment.state if s.operator == "read" for p in s.pieces):
            position, split_id = piece.inline.split(b" ", 1)
            self.splits[split_id] = int(position)

        self.lines, self.finished = [], []  # since the last snapshot
        self.committables, self.reports = [], []  # not known to be complete
        self.events = 0
        self.wanting = self.no_more = False
        self.last = None  # the stop or final checkpoint that it has taken

        self.send(running={})
        self.request(register={})
        self.ask()

    def request(self, **body):
        self.send(request={"operator": "read", "payload": SourceRequest(**body).SerializeToString()})

    def ask(self):
        """Tells the leader what an attempt without splits lacks."""
        if self.splits:
            return
        if not self.wanting:
            self.wanting = True
            self.request(want={})
        if self.no_more:
            self.send(idle={"events": self.events})

    def event(self, payload):
        if self.last:
            return
        self.events += 1
        event = SourceEvent.FromString(payload)
        match event.WhichOneof("body"):
            case "assign":
                self.splits.update((split.id, 0) for split in event.assign.splits)
                self.wanting = self.no_more = False
            case "no_more_splits":
                self.no_more = True
            case "discover":
                self.discover(event.discover.round)
        self.ask()

    def discover(self, number):
        try:
            splits = [Split(id=split_id) for split_id in self.source.discover()]
        except OSError as error:
            self.request(discovered={"round": number, "error": repr(error).encode()})
            return
        for start in range(0, len(splits), PAGE):
            self.request(discovered={"round": number, "splits": splits[start : start + PAGE]})
        self.request(discovered={"round": number, "last": True})

    def has_input(self):
        return bool(self.splits) and not self.last

    def read(self, limit):
        split_id = next(iter(self.splits))
        lines, self.splits[split_id] = self.source.read(split_id, self.splits[split_id], limit)
        self.lines += lines
        if not lines:
            del self.splits[split_id]
            self.finished.append(split_id)
            self.ask()

    def snapshot(self, trigger):
        checkpoint = trigger.checkpoint
        if trigger.kind != CHECKPOINT_KIND_REGULAR:
            self.last = checkpoint
        if self.lines:
            name = self.sink.stage(f"{self.id.epoch}-{self.id.number}-{checkpoint}", self.lines)
            self.committables.append(Tagged(checkpoint=checkpoint, payload=name))
        for start in range(0, len(self.finished), PAGE):
            report = SourceReport(finished=self.finished[start : start + PAGE])
            self.reports.append(Tagged(checkpoint=checkpoint, payload=report.SerializeToString()))
        self.lines, self.finished = [], []

        pieces = [Piece(name="splits", end=1, inline=b"%d %s" % (at, i)) for i, at in self.splits.items()]
        operators = [
            {"operator": "read", "pieces": pieces, "reports": self.reports},
            {"operator": "write", "committables": self.committables},
        ]
        self.send(ack={"checkpoint": checkpoint, "operators": operators})

    def completed(self, checkpoint):
        self.committables = [c for c in self.committables if c.checkpoint > checkpoint]
        self.reports = [r for r in self.reports if r.checkpoint > checkpoint]
