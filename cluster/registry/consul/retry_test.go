package consul

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTimeoutsGrowUntilASlowAgentCanAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := growingTimeout{least: 20 * time.Second, most: time.Minute}
		var waited []float64
		for _, needs := range []int{100, 100, 100, 100, 50, 100} {
			start := time.Now()
			err := p.attempt(t.Context(), &Registry{}, func(ctx context.Context) error {
				pause(ctx, time.Duration(needs)*time.Second, nil)
				return ctx.Err()
			})
			if (err == nil) != (needs == 50) {
				t.Fatalf("an answer that takes %d s: %v", needs, err)
			}
			waited = append(waited, time.Since(start).Seconds())
		}
		if want := []float64{20, 40, 60, 60, 50, 20}; !slices.Equal(waited, want) {
			t.Fatalf("waited %v s, want %v", waited, want)
		}
	})
}
