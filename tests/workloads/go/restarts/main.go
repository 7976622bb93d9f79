// Calls functions with frames of three sizes, 500 times each. Every call is the first of its
// goroutine to need a larger stack, or one of a chain that comes to need one.
package main

import "sync"

var sink byte

//go:noinline
func use(bytes []byte) { sink += bytes[len(bytes)-1] }

//go:noinline
func small(depth int) {
	var frame [64]byte
	if depth > 1 {
		small(depth - 1)
	}
	use(frame[:])
}

//go:noinline
func large(seven int) {
	var frame [3900]byte
	use(frame[seven:])
}

//go:noinline
func huge(seven int) {
	var frame [60000]byte
	use(frame[seven:])
}

func main() {
	var group sync.WaitGroup
	start := func(work func(int), argument int) {
		group.Add(1)
		go func() { work(argument); group.Done() }()
		group.Wait()
	}
	start(small, 500)
	for i := 0; i < 500; i++ {
		start(large, 7)
		start(huge, 7)
	}
}
