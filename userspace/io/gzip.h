/* Compresses a stream into an output file. */
#pragma once

#include "base/bytes.h"
#include "io/output_file.h"

struct gzip_writer;

MUST_USE struct error *gzip_open(struct output_file *file, struct gzip_writer **out);
void gzip_write(struct gzip_writer *writer, struct span data);

/* Ends the stream and frees `writer`. */
void gzip_close(struct gzip_writer *writer);
