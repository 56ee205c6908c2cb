package rig

import (
	"os/exec"
	"path/filepath"
)

// ChromiumPath gives the Chromium or Chrome on PATH, else Debian's.
func ChromiumPath(t T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	// Debian's /usr/bin/chromium is a script that works only where it is installed.
	dir := cached(t, "debian-chromium", func(dir string) error {
		return unpackDebian(dir, "usr/lib/chromium/chromium", "chromium", "chromium-common")
	})
	return filepath.Join(dir, "chromium")
}
