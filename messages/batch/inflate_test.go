package batch

import (
	"testing"
	"testing/synctest"
)

func TestLargeDecompressionsTakeTurns(t *testing.T) {
	shared := turns
	defer func() { turns = shared }()
	for _, codec := range codecs[1:] {
		small, large := build(codec, sample(1000)), build(codec, sample(keptBuffer+1))
		synctest.Test(t, func(t *testing.T) {
			turns = make(chan struct{}, 1)
			turns <- struct{}{}
			if _, refusal := Validate(small, Rules{}); refusal != nil {
				t.Fatal(refusal)
			}
			result := make(chan *Error, 1)
			go func() {
				_, refusal := Validate(large, Rules{})
				result <- refusal
			}()
			if synctest.Wait(); len(result) > 0 {
				t.Fatalf("%v: a large batch did not wait for its turn", codec)
			}
			<-turns
			if refusal := <-result; refusal != nil || len(turns) > 0 {
				t.Fatalf("%v: %v, with %d turns kept", codec, refusal, len(turns))
			}
		})
	}
}
