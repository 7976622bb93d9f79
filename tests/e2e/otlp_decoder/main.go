// Reads an OTLP export request with the OpenTelemetry collector's decoder, and prints it as JSON.
package main

import (
	"io"
	"log"
	"os"

	"go.opentelemetry.io/collector/pdata/pprofile"
)

func main() {
	packed, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	profiles, err := (&pprofile.ProtoUnmarshaler{}).UnmarshalProfiles(packed)
	if err != nil {
		log.Fatal(err)
	}
	text, err := (&pprofile.JSONMarshaler{}).MarshalProfiles(profiles)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := os.Stdout.Write(text); err != nil {
		log.Fatal(err)
	}
}
