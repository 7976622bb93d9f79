// Usage: mixed MILLISECONDS. Go calls C, which calls Go, which calls C.
// Built as a shared library, its entry is Run.
package main

// void c_outer(void);
// void c_spin(void);
import "C"

import (
	"os"
	"strconv"
	"time"
)

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

//export callback
func callback() {
	descend(5000) // moves the goroutine's stack while C's frames point into it
	C.c_spin()
}

//export Run
func Run(ms C.int) {
	for end := time.Now().Add(time.Duration(ms) * time.Millisecond); time.Now().Before(end); {
		done := make(chan bool)
		go outer(done)
		<-done
	}
}

func outer(done chan bool) {
	C.c_outer()
	done <- true
}

func main() {
	ms, _ := strconv.Atoi(os.Args[1])
	Run(C.int(ms))
}
