"""The source and the sink: files of lines in, files of lines out."""

import os
import shutil


class Source:
    """Each file is a split. A position is an offset in it."""

    def __init__(self, directory):
        self.directory = os.fsencode(directory)

    def discover(self):
        with os.scandir(self.directory) as entries:
            return sorted(e.name for e in entries if e.is_file() and not e.name.startswith(b"."))

    def read(self, split_id, position, limit):
        """Returns up to limit lines, none at the split's end, and the position after them."""
        with open(os.path.join(self.directory, split_id), "rb") as f:
            f.seek(position)
            lines = [line for _ in range(limit) if (line := f.readline())]
            return [line.removesuffix(b"\n") + b"\n" for line in lines], f.tell()


class Sink:
    """Stages output in a hidden directory. A committable is a staged file's name."""

    def __init__(self, directory, cluster_id, job_id):
        self.directory = directory
        self.job = f"{cluster_id}-{job_id}"
        self.staging = os.path.join(directory, f".staging-{self.job}")

    def stage(self, unique, lines):
        name = f"part-{self.job}-{unique}"
        os.makedirs(self.staging, exist_ok=True)
        path = os.path.join(self.staging, name)
        with open(path, "xb") as f:
            f.writelines(lines)
        for made in path, self.staging, self.directory:
            sync(made)
        return name.encode()

    def commit(self, items):
        """A file can be renamed only once, so a repeat does no harm."""
        for name in map(bytes.decode, items):
            final = os.path.join(self.directory, name)
            try:
                os.rename(os.path.join(self.staging, name), final)
            except FileNotFoundError:
                os.stat(final)
        sync(self.directory)

    def clean(self):
        """Removes what failed attempts staged. That is safe only when the job has finished."""
        shutil.rmtree(self.staging, ignore_errors=True)


def sync(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
