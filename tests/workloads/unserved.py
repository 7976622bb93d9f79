"""unserved.py: spins in a function whose name lies on a page that userfaultfd never serves."""

import ctypes
import fcntl
import mmap
import os
import platform
import struct
import sys

SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}[platform.machine()]
UFFDIO_API, UFFDIO_REGISTER, MODE_MISSING = 0xC018AA3F, 0xC020AA00, 1


def nameless():
    while True:
        pass


faults = ctypes.CDLL(None).syscall(SYS_USERFAULTFD, os.O_CLOEXEC)
if faults < 0:
    print("no userfaultfd", flush=True)
    sys.exit()
page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
address = ctypes.addressof(ctypes.c_char.from_buffer(page))
fcntl.ioctl(faults, UFFDIO_API, struct.pack("QQQ", 0xAA, 0, 0))
fcntl.ioctl(faults, UFFDIO_REGISTER, struct.pack("QQQQ", address, mmap.PAGESIZE, MODE_MISSING, 0))

code = nameless.__code__
names = (id(code.co_name), id(code.co_filename))
words = (ctypes.c_uint64 * (sys.getsizeof(code) // 8)).from_address(id(code))
words[:] = [address if word in names else word for word in words]
print("ready", flush=True)
nameless()
