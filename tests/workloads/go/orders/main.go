// Calls take 4,000 times from a goroutine, with 1 to 10 as its arguments.
package main

var taken int

//go:noinline
func take(a, b, c, d, e, f, g, h, i, j int) {
	taken += a + b + c + d + e + f + g + h + i + j
}

//go:noinline
func orders(done chan bool) {
	for n := 0; n < 4000; n++ {
		take(1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
	}
	done <- true
}

func main() {
	done := make(chan bool)
	go orders(done)
	<-done
}
