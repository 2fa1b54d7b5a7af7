"""The user's code, which is the same on every side."""

import os
import time


def is_paid(order):
    return order["status"] != "cancelled"


def summarize(order):
    return {
        "id": order["id"],
        "customer": order["customer"]["name"].upper(),
        "country": order["customer"]["country"],
        "cents": sum(item["cents"] * item["quantity"] for item in order["items"]),
    }


def note_first_record(record):
    if not os.path.exists(path := os.environ["FIRST_RECORD"]):
        with open(path, "w") as file:
            file.write(repr(time.time()))
    return record
