package segment

import (
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/storage/volume"
)

// Damage is a fault in data that was safely on the disk.
type Damage struct {
	File     string
	Position int64
	// Offset is the first offset that cannot be trusted.
	Offset int64
	Reason string
	// Unreadable says that the disk gave errors, not wrong bytes, so the fault may pass.
	Unreadable bool
	// Segment is the base offset of the segment at fault.
	Segment int64
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at position %d, which affects offset %d and later: %s", d.File, d.Position, d.Offset, d.Reason)
}

// AsDamage returns the damage that err reports, or nil.
func AsDamage(err error) *Damage {
	damage, _ := errors.AsType[*Damage](err)
	return damage
}

// Missing is the damage of a segment whose file does not exist.
func Missing(f *volume.Folder, base int64) *Damage {
	return &Damage{File: f.Path(FileName(base, LogSuffix)), Offset: base, Reason: "the file is missing", Segment: base}
}
