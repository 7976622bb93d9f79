/* A parcel is a socket whose queue holds one open file.
 *
 * Closing a file on FUSE waits for the server, beyond the reach of SIGKILL, and so do exec and exit
 * in a process that has one open. Closing a parcel waits for nobody. So the loop holds a file that
 * is not on a local disk only in a parcel, which it passes to whoever reads the file. */
#pragma once

enum file_system_kind {
    FILE_SYSTEM_LOCAL,  /* only the kernel and a disk stand behind it */
    FILE_SYSTEM_CACHED, /* a server may, but statx with AT_STATX_DONT_SYNC does not ask it */
    FILE_SYSTEM_OTHER,
};

/* This, and all below that take a file, may block. */
enum file_system_kind file_system_kind_of(int fd);

/* Each takes `fd`, and returns a descriptor or -1. */
int parcel_wrap(int fd);
int parcel_wrap_unless_local(int fd);

/* Likewise. What is no parcel comes back as it is. Other holders of the parcel keep the file. */
int parcel_unwrap(int fd);

/* A new descriptor of the file in a parcel, or of a plain file; or -1. `fd` is borrowed. */
int parcel_peek(int fd);
