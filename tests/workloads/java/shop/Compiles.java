package shop;

import java.util.Arrays;
import java.util.stream.Stream;
import javax.tools.ToolProvider;

/** A large real program, from its cold start. Arguments: the rounds, a folder, and source files. */
public class Compiles {
    public static void main(String[] arguments) throws Exception {
        String[] command = Stream.concat(Stream.of("-d"), Arrays.stream(arguments).skip(1))
            .toArray(String[]::new);
        Phase.begin("measured");
        for (int i = 0; i < Integer.parseInt(arguments[0]); i++) {
            if (ToolProvider.getSystemJavaCompiler().run(null, null, null, command) != 0) {
                throw new IllegalStateException();
            }
        }
        Phase.begin("ending");
    }
}
