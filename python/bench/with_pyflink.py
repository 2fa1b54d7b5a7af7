"""The start of a job on PyFlink, with the small cluster that it runs inside its own JVM."""

import os

import functions
from pyflink.common import Configuration, Types
from pyflink.datastream import StreamExecutionEnvironment

settings = Configuration()
for option in ("jobmanager.bind-host", "taskmanager.bind-host", "taskmanager.host", "rest.bind-address"):
    settings.set_string(option, "127.0.0.1")
settings.set_string("execution.checkpointing.dir", f"file://{os.getcwd()}/state")
env = StreamExecutionEnvironment.get_execution_environment(settings)
env.set_parallelism(1)
env.enable_checkpointing(1000)
env.from_collection(["first"], Types.STRING()).map(functions.note_first_record, Types.STRING()).print()
env.execute("bench")
