package httpapi

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"strings"
	"time"
)

const profilePath = "/debug/pprof/"

// maxRecordingSeconds bounds a CPU profile or a trace.
const maxRecordingSeconds = 300

// serveProfile serves what `go tool pprof` and `go tool trace` fetch. It stands in for
// net/http/pprof, whose mere import would put the profiles on the default ServeMux of
// every program that embeds a broker.
func (c Config) serveProfile(w http.ResponseWriter, r *http.Request) {
	if !c.Settings().Monitoring.Pprof {
		http.Error(w, "profiles are off: start the broker with --pprof", http.StatusNotFound)
		return
	}
	switch name := strings.TrimPrefix(r.URL.Path, profilePath); name {
	case "":
		fmt.Fprintln(w, "profile?seconds=30\ntrace?seconds=1")
		for _, p := range pprof.Profiles() {
			fmt.Fprintln(w, p.Name())
		}
	case "profile":
		record(w, r, "30", pprof.StartCPUProfile, pprof.StopCPUProfile)
	case "trace":
		record(w, r, "1", trace.Start, trace.Stop)
	default:
		profile := pprof.Lookup(name)
		debug, err := strconv.Atoi(cmp.Or(r.FormValue("debug"), "0"))
		switch {
		case profile == nil:
			http.Error(w, "there is no such profile; "+profilePath+" lists them", http.StatusNotFound)
		case err != nil || r.FormValue("seconds") != "":
			http.Error(w, "this profile is a snapshot, and takes only debug=1 or debug=2; compare two with pprof -diff_base", http.StatusBadRequest)
		default:
			_ = profile.WriteTo(w, debug) // It fails only if the client has gone.
		}
	}
}

func record(w http.ResponseWriter, r *http.Request, defaultSeconds string, start func(io.Writer) error, stop func()) {
	seconds, err := strconv.Atoi(cmp.Or(r.FormValue("seconds"), defaultSeconds))
	if err != nil || seconds < 1 || seconds > maxRecordingSeconds {
		http.Error(w, fmt.Sprintf("seconds must be from 1 to %d", maxRecordingSeconds), http.StatusBadRequest)
		return
	}
	length, control := time.Duration(seconds)*time.Second, http.NewResponseController(w)
	// The server's own deadlines are shorter. A writer that has none needs no extension.
	deadline := time.Now().Add(length + time.Minute)
	_, _ = control.SetWriteDeadline(deadline), control.SetReadDeadline(deadline)
	w.Header().Set("Content-Type", "application/octet-stream")
	if err := start(w); err != nil {
		http.Error(w, "another recording is under way: "+err.Error(), http.StatusConflict)
		return
	}
	defer stop()
	select {
	case <-time.After(length):
	case <-r.Context().Done():
	}
}
