package cli

import (
	"strings"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// Health counts the partitions that are in trouble.
type Health struct {
	// Offline ones have no leader. UnderReplicated ones have one, and a replica out of sync.
	Offline         int `json:"offline_partitions"`
	UnderReplicated int `json:"under_replicated_partitions"`
}

// Add counts partitions.
func (h *Health) Add(partitions ...client.PartitionInfo) {
	for _, p := range partitions {
		if p.Leader < 0 {
			h.Offline++
		} else if len(p.ISR) < len(p.Replicas) {
			h.UnderReplicated++
		}
	}
}

// Summary is "ok", or a [display.Alert] with the counts.
func (h Health) Summary() any {
	var trouble []string
	if h.Offline > 0 {
		trouble = append(trouble, display.Count(h.Offline).String()+" offline")
	}
	if h.UnderReplicated > 0 {
		trouble = append(trouble, display.Count(h.UnderReplicated).String()+" under-replicated")
	}
	if trouble == nil {
		return "ok"
	}
	return display.Alert(strings.Join(trouble, ", "))
}
