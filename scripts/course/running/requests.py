"""What a listener may ask of the recorder, as scripts/recorder/connection.h has it."""

import struct
from io import BufferedRWPair

READ, WRITE, DONE, READ_DEVICE, EXECUTE, SKIP = range(6)


def send(
    channel: BufferedRWPair, verb: int, address: int, size: int, data: bytes | bytearray = b""
) -> None:
    channel.write(struct.pack("qqq", verb, address, size))
    channel.write(data)
    channel.flush()
