//go:build !small

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
)

func init() { server = startSite }

func startSite() func() {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		rows := map[string][]int{}
		for i := 0; i < 100; i++ {
			rows[strconv.Itoa(i)] = make([]int, i)
		}
		_ = json.NewEncoder(w).Encode(rows)
	}))
	return func() {
		var clients sync.WaitGroup
		for i := 0; i < 2; i++ {
			clients.Add(1)
			go func() {
				defer clients.Done()
				reply, err := site.Client().Get(site.URL)
				if err != nil {
					panic(err)
				}
				defer reply.Body.Close()
				var rows map[string][]int
				body, _ := io.ReadAll(reply.Body)
				_ = json.Unmarshal(body, &rows)
			}()
		}
		clients.Wait()
	}
}
