package local_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/cluster/registry/registrytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func subject(store *local.Store) registrytest.Subject {
	return registrytest.Subject{Connect: func() registrytest.Process {
		c := store.Connect()
		return registrytest.Process{Registry: c, Kill: c.Close, Expire: func() { c.Expire(); c.Renew() }}
	}}
}

func open(t *testing.T, path string) *local.Store {
	t.Helper()
	store, err := local.Open(path, local.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestContractInMemory(t *testing.T) {
	registrytest.Run(t, func(*testing.T) registrytest.Subject { return subject(local.NewMemory()) })
}

func TestContractOnFile(t *testing.T) {
	registrytest.Run(t, func(t *testing.T) registrytest.Subject {
		return subject(open(t, filepath.Join(t.TempDir(), "registry.db")))
	})
}

func TestLogSurvivesReopening(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "registry.db")
	store := open(t, path)
	d := subject(store).Drive(t).Join(1, 1, 1).Lead()
	for sequence := int64(1); sequence <= 5; sequence++ {
		must(t, d.Append(registrytest.Commit(sequence, []byte{byte(sequence)}, sequence == 1 || sequence == 3)))
	}
	want := d.Read()
	if _, err := local.Open(path, local.Options{}); err == nil || !strings.Contains(err.Error(), "in use by another process") {
		t.Errorf("a second Open: %v", err)
	}
	must(t, store.Close())
	if d.Append(registrytest.Commit(6, nil, false)) == nil {
		t.Error("a closed store took a write")
	}
	if got := open(t, path).Backup(); !reflect.DeepEqual(got, want) || len(got.Deltas) != 2 {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDamagedFileIsAnError(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"value": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("the image"), []byte("the imago")) },
		"pages": func(b []byte) []byte { clear(b[2*os.Getpagesize():]); return b },
		"all":   func(b []byte) []byte { clear(b); return b },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "registry.db")
			store := open(t, path)
			must(t, subject(store).Drive(t).Join(1, 1, 1).Lead().Append(registrytest.Commit(1, []byte("the image"), true)))
			must(t, store.Close())
			content, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, damage(content), 0o600))
			if _, err := local.Open(path, local.Options{}); err == nil || !strings.Contains(err.Error(), "is damaged") {
				t.Errorf("Open: %v", err)
			}
		})
	}
}
