package httpapi

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
)

func TestStrangersCannotFillTheLogThroughHTTP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		log := NewServer(Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))}).ErrorLog
		for range 100 {
			log.Print("http: TLS handshake error")
		}
		if lines := strings.Count(logged.String(), "TLS handshake error"); lines != 3 {
			t.Errorf("%d lines were logged", lines)
		}
	})
}
