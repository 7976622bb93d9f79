// Keeps 16 MiB that it never touches, and ends within a millisecond or so.
package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

var kept []byte

func main() {
	debug.SetGCPercent(-1)
	kept = make([]byte, 16<<20)
	if len(os.Args) > 1 {
		runtime.MemProfile(nil, false)
	}
}
