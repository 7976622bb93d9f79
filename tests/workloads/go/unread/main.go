// Nothing here can read the heap profile, so the linker turns sampling off.
package main

var kept []byte

func main() { kept = make([]byte, 16<<20) }
