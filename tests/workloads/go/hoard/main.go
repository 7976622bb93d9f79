// Allocates in known ways, and writes what /debug/pprof/heap would serve.
//
//	hoard MODE PROFILE
//
// "exit" collects, writes its own profile and exits. "wait" then prints "ready", and for each line
// of its input keeps 8 MiB more and prints that again; it collects too, unless the line is
// "quietly". "young" never collects, and writes its profile only once its input ends.
// The line "damage ADDRESS" only spoils the list of buckets at that hexadecimal address.
// "flood" takes memory until it is killed.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"time"
	"unsafe"
)

var (
	kept    [][]byte
	table   = map[int]*[3]int{}
	dropped []byte
	leaves  = make([][]byte, 0, 4096)
)

func block(size int) []byte { return make([]byte, size) }

func inlined(size int) []byte { return block(size) }

//go:noinline
func keep(count int) {
	for i := 0; i < count; i++ {
		kept = append(kept, inlined(64<<10))
	}
}

//go:noinline
func churn() {
	for i := 0; i < 400; i++ {
		dropped = block(1000 + 300*i)
	}
}

//go:noinline
func fillTable() {
	for i := 0; i < 100000; i++ {
		table[i] = new([3]int)
	}
}

// Its stack is deeper than Go records.
//
//go:noinline
func descend(depth int) {
	if depth == 0 {
		kept = append(kept, inlined(8<<20))
		return
	}
	step(depth)
}

func step(depth int) { descend(depth - 1) }

// Each leaf has a stack of its own.
//
//go:noinline
func branch(depth int) {
	if depth == 0 {
		leaves = append(leaves, block(32))
		return
	}
	branch(depth - 1)
	branch(depth - 1)
}

type shelf struct{ size int }

func (s shelf) stock() { kept = append(kept, block(s.size)) }

// A call through it passes a wrapper, which Go leaves out of its stacks.
var stocker interface{ stock() } = &shelf{8 << 20}

func writeProfile(path string) {
	file, err := os.Create(path)
	if err == nil {
		err = pprof.Lookup("heap").WriteTo(file, 0)
	}
	if err != nil {
		panic(err)
	}
}

func main() {
	mode := os.Args[1]
	debug.SetGCPercent(-1)
	keep(256)
	churn()
	fillTable()
	descend(200)
	branch(12)
	stocker.stock()
	if mode == "young" {
		fmt.Println("ready")
		os.Stdin.Read(make([]byte, 1))
		writeProfile(os.Args[2])
		return
	}
	runtime.GC()
	writeProfile(os.Args[2])
	if mode == "exit" {
		return
	}
	if mode == "flood" {
		debug.SetGCPercent(100)
		flood()
	}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("ready") {
		var list uintptr
		if _, err := fmt.Sscanf(input.Text(), "damage %x", &list); err == nil {
			(*(**[4]uint64)(unsafe.Pointer(list)))[3] ^= 1 // the newest bucket's hash
			continue
		}
		grow()
		if input.Text() != "quietly" {
			runtime.GC()
		}
	}
}

//go:noinline
func grow() { kept = append(kept, make([]byte, 8<<20)) }

//go:noinline
func flood() {
	for ; ; time.Sleep(time.Millisecond) {
		bytes := make([]byte, 1<<20)
		for i := 0; i < len(bytes); i += 4096 {
			bytes[i] = 1
		}
		kept = append(kept, bytes)
	}
}
