# Runs the block until the process has used so many more seconds of CPU time.
def for_cpu_seconds(seconds)
  deadline = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) + seconds
  yield while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < deadline # tag: yield
end
