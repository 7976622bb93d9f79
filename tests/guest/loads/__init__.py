"""`make test-kernels`: a quick look at each kernel. The guest only records, and the host judges."""
