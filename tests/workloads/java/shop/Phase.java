package shop;

import java.io.FileOutputStream;
import java.io.IOException;

/** Tells the samples of a workload from those of its start, by the thread's name. */
class Phase {
    static void begin(String phase) throws IOException {
        try (FileOutputStream name = new FileOutputStream("/proc/thread-self/comm")) {
            name.write(phase.getBytes());
        }
    }
}
