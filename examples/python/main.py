"""Copies the lines of a directory's files into another directory, each exactly once."""

import argparse
import itertools
import logging
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
import uuid

import grpc
from attempt import Attempt
from coordd.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_FINISHED
from coordd.v1.spec_pb2 import JobSpec
from coordd.v1.worker_pb2 import LeaderFrame, WorkerFrame, WorkerMessage
from files import Sink, Source

TICK = 0.05  # seconds between reads, under --rate
CHANNEL_OPTIONS = [("grpc.max_receive_message_length", 16 << 20), ("grpc.enable_http_proxy", 0)]
REFUSALS = {"INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND", "PERMISSION_DENIED", "UNAUTHENTICATED"}


class Broken(Exception):
    """The stream has ended, and another may work."""


class Stream:
    """One Attach call. Heartbeats come from gRPC's thread, so busy code does not stop them."""

    def __init__(self, channel):
        self.heartbeat, self.silence = 1, 30  # until the welcome
        self.last_received = time.monotonic()
        # These stay short, since each side waits for answers before it asks for more.
        self.outbox, self.inbox = queue.SimpleQueue(), queue.SimpleQueue()
        attach = channel.stream_stream(
            "/coordd.v1.WorkerService/Attach", WorkerFrame.SerializeToString, LeaderFrame.FromString
        )
        self.call = attach(self._frames())
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _frames(self):
        while True:
            try:
                frame = self.outbox.get(timeout=self.heartbeat)
            except queue.Empty:
                frame = WorkerFrame()
            if frame is None:
                return
            yield frame

    def _read(self):
        try:
            for frame in self.call:
                self.last_received = time.monotonic()
                for message in frame.messages:
                    self.inbox.put(message)
        except grpc.RpcError:
            pass  # receive reads the call's code
        finally:
            self.inbox.put(None)

    def send(self, **message):
        self.outbox.put(WorkerFrame(messages=[WorkerMessage(**message)]))

    def receive(self, wait):
        """Returns the next message, or None if there is none within wait seconds."""
        try:
            message = self.inbox.get(timeout=wait)
        except queue.Empty:
            if time.monotonic() - self.last_received > self.silence:
                raise Broken("the leader is silent") from None
            return None
        if message is not None:
            return message
        if self.call.code().name in REFUSALS:
            sys.exit(f"refused: {self.call.details()}")
        raise Broken(self.call.details())

    def close(self):
        self.call.cancel()
        self.outbox.put(None)
        self.reader.join()


def key(attempt_id):
    return attempt_id.epoch, attempt_id.number


class Worker:
    def __init__(self, args):
        self.args = args
        spec = JobSpec(
            name=args.job,
            checkpoints={"interval": {"nanos": 200_000_000}},
            operators=[
                {"name": "read", "parallelism": args.parallelism, "coordinator": {"kind": "source"}},
                {"name": "write", "inputs": [{"operator": "read"}], "commits": True},
            ],
        )
        self.hello = WorkerMessage.Hello(name=f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}", spec=spec)
        self.source, self.sink = Source(args.input), None
        self.stream, self.attempts = None, {}
        self.leaving = False

    def leave(self, *_):
        self.leaving = True

    def run(self):
        for address in itertools.cycle(self.args.addr.split(",")):
            with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
                self.stream = Stream(channel)
                try:
                    self.attach()
                except Broken as error:
                    logging.warning("no stream through %s: %s", address, error)
                finally:
                    self.stream.close()
            if self.leaving:
                return
            if self.attempts:
                del self.hello.held[:]
                self.hello.held.extend(a.task for a in self.attempts.values())
                self.attempts = {}
            time.sleep(0.2)

    def attach(self):
        self.stream.send(hello=self.hello)
        limit, pause = (max(int(self.args.rate * TICK), 1), TICK) if self.args.rate else (1000, 0)
        next_read, said_leaving = 0, False
        while True:
            if self.leaving and not said_leaving:
                self.stream.send(leaving={})
                said_leaving = True
            busy = [a.id for a in self.attempts.values() if a.has_input()]
            message = self.stream.receive(max(next_read - time.monotonic(), 0) if busy else TICK)
            if message is not None:
                self.handle(message)
            elif busy:
                next_read = time.monotonic() + pause
                self.each(busy, lambda a: a.read(limit))

    def each(self, ids, step):
        """Runs step on those of the attempts that are still here. An error fails its attempt."""
        for attempt in filter(None, (self.attempts.get(key(i)) for i in ids)):
            try:
                step(attempt)
            except Exception as error:
                logging.exception("an attempt failed")
                del self.attempts[key(attempt.id)]
                cause = f"{error!r}\n{traceback.format_exc()}".encode(errors="replace")
                self.stream.send(attempt=attempt.id, failed={"cause": cause})

    def handle(self, m):
        match m.WhichOneof("body"):
            case "welcome":
                self.hello.cluster_id, self.hello.job_id = m.welcome.cluster_id, m.welcome.job_id
                self.stream.heartbeat = m.welcome.heartbeat_millis / 1000
                self.stream.silence = m.welcome.silence_millis / 1000
                self.sink = Sink(self.args.output, m.welcome.cluster_id, m.welcome.job_id)
            case "status" if m.status.state == JOB_STATE_FINISHED:
                self.sink.clean()
                logging.info("the job has finished")
                sys.exit()
            case "status" if m.status.state == JOB_STATE_FAILED:
                sys.exit(f"the job has failed: {m.status.cause.decode(errors='replace')}")
            case "deploy":
                for d in m.deploy.tasks:
                    logging.info("task %d starts from checkpoint %d", d.task.index, m.deploy.checkpoint)
                    self.attempts[key(d.attempt)] = Attempt(d, self.source, self.sink, self.stream.send)
            case "event":
                self.each([m.event.attempt], lambda a: a.event(m.event.payload))
            case "trigger":
                self.each(m.trigger.attempts, lambda a: a.snapshot(m.trigger))
            case "completed":
                for attempt in self.attempts.values():
                    attempt.completed(m.completed.checkpoint)
                self.attempts = {k: a for k, a in self.attempts.items() if a.last != m.completed.checkpoint}
            case "cancel":
                for attempt_id in m.cancel.attempts:
                    self.attempts.pop(key(attempt_id), None)
            case "commit":
                answer = {"token": {"sink": m.commit.sink, "checkpoint": m.commit.checkpoint}}
                try:
                    self.sink.commit(m.commit.items)
                except OSError as error:
                    answer["error"] = str(error).encode(errors="replace")
                self.stream.send(committed=answer)
            case "released":
                sys.exit()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--addr", default=os.environ.get("COORDD_ADDR", "127.0.0.1:7400"), help="nodes, with commas")
    parser.add_argument("--job", default="copy")
    parser.add_argument("--input", required=True, help="a directory of text files")
    parser.add_argument("--output", required=True, help="a directory that all workers share")
    parser.add_argument("--parallelism", type=int, default=2)
    parser.add_argument("--rate", type=int, default=0, help="lines per second for each task, from 20; 0 is no limit")
    args = parser.parse_args()
    if not os.path.isdir(args.input):
        parser.error(f"--input {args.input} is not a directory")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    worker = Worker(args)
    signal.signal(signal.SIGTERM, worker.leave)
    signal.signal(signal.SIGINT, lambda *_: sys.exit(130))
    worker.run()


if __name__ == "__main__":
    main()
