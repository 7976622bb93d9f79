// Usage: server MODE MILLISECONDS. Each mode keeps one part of the Go runtime busy.
package main

import (
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var sink uint64

// The tag "small" leaves it out, and with it most of the time that a first build takes.
var server func() func()

func inner(x uint64) uint64 { // start of inner
	return x * x / (x>>7 | 1) // body of inner
}

func middle(x uint64) uint64 { // start of middle
	return inner(x) + 1 // body of middle
}

// It has no frame, so a walk by frame pointers would miss its caller.
//
//go:noinline
func leaf(x uint64) uint64 { // start of leaf
	for i := 0; i < 1000; i++ {
		x += middle(x) // body of leaf
	}
	return x
}

//go:noinline
func inline() {
	for i := 0; i < 100; i++ {
		sink = leaf(sink + 12345)
	}
}

//go:noinline
func clock() {
	for i := 0; i < 1000; i++ {
		sink += uint64(time.Since(time.Now()))
	}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

func grow() {
	done := make(chan int)
	go func() { done <- descend(600) }()
	<-done
}

//go:noinline
func load(pointer *uint64) uint64 { return *pointer }

//go:noinline
func fault() {
	defer func() { _ = recover() }()
	sink = load(nil)
}

//go:noinline
func raise() {
	_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGUSR1)
}

func main() {
	modes := map[string]func(){
		"inline": inline, "clock": clock, "grow": grow, "fault": fault, "raise": raise,
		"yield": runtime.Gosched,
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
	work := modes[os.Args[1]]
	if os.Args[1] == "serve" {
		work = server()
	}
	ms, _ := strconv.Atoi(os.Args[2])
	for end := time.Now().Add(time.Duration(ms) * time.Millisecond); time.Now().Before(end); {
		work()
	}
}
