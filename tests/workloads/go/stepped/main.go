// A short tour of Go's stack switches, for the stack oracle: stacks that grow, goroutines that
// block, a collection, the vdso, and panics, one of which comes from a signal.
package main

import (
	"runtime"
	"time"
)

var sink []byte

//go:noinline
func leaf(n int) int {
	return n * 3
}

//go:noinline
func descend(depth int) int {
	var frame [32]int
	frame[depth%32] = leaf(depth)
	if depth > 0 {
		return descend(depth-1) + frame[3]
	}
	runtime.Gosched()
	return int(time.Now().UnixNano())
}

//go:noinline
func recovers(pointer *int) (n int) {
	defer func() { recover() }()
	return *pointer
}

func main() {
	results := make(chan int)
	for i := 0; i < 3; i++ {
		go func() {
			sink = make([]byte, 1<<16)
			results <- descend(12) + recovers(nil)
		}()
	}
	for i := 0; i < 3; i++ {
		<-results
	}
	runtime.GC()
}
