// leaks/leaky.c in Go.
package main

import (
	"bufio"
	"fmt"
	_ "net/http/pprof"
	"os"
	"runtime"
	"strconv"
)

var sessions [][]byte
var page []byte

//go:noinline
func remember() {
	sessions = append(sessions, make([]byte, 16384))
}

//go:noinline
func render() {
	page = make([]byte, 262144)
}

func serve() {
	for request := 0; request < 2048; request++ {
		render()
		remember()
	}
	// Otherwise the profile lags, and holds garbage, by amounts that depend on the machine's load.
	runtime.GC()
}

func main() {
	if len(os.Args) > 1 {
		for rounds, _ := strconv.Atoi(os.Args[1]); rounds > 0; rounds-- {
			serve()
		}
		return
	}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		serve()
		fmt.Println("ready")
	}
}
