// Writes Go's own heap profile to each path that it is given. Before each, it keeps 64 MiB more in
// leak. What steady holds never changes, and churn keeps nothing.
package main

import (
	"log"
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

//go:noinline
func leak() {
	for i := 0; i < 1024; i++ {
		kept = append(kept, make([]byte, 64<<10))
	}
}

//go:noinline
func steady() {
	for i := 0; i < 1024; i++ {
		kept = append(kept, make([]byte, 32<<10))
	}
}

var garbage []byte

// Each size is a stack of its own in the profile, sampled by its own chance.
//
//go:noinline
func churn() {
	for i := 0; i < 2048; i++ {
		garbage = make([]byte, (5+i%32)<<13)
	}
	garbage = nil
}

func main() {
	steady()
	churn()
	for _, path := range os.Args[1:] {
		leak()
		runtime.GC()
		file, err := os.Create(path)
		if err == nil {
			err = pprof.WriteHeapProfile(file)
		}
		if err != nil {
			log.Fatal(err)
		}
		file.Close()
	}
	runtime.KeepAlive(kept)
}
