package proxy

import (
	"os"
	"testing"
)

func TestDiallerFindsTheProcess(t *testing.T) {
	_, accepted := connect(t, New())
	if got := must(Dialler(accepted, []int{os.Getppid(), os.Getpid()})); got != 1 {
		t.Errorf("with this process second, the index is %d", got)
	}
	if got := must(Dialler(accepted, []int{os.Getppid()})); got != -1 {
		t.Errorf("without this process, the index is %d", got)
	}
}
