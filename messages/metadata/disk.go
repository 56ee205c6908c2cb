package metadata

// DiskState is the state that a broker reports for its disk. A greater value is worse.
type DiskState int8

const (
	// DiskSound disks take writes.
	DiskSound DiskState = iota
	// DiskFull disks have less than their reserve free, and take no records from clients.
	DiskFull
	// DiskFailing disks answer writes with errors.
	DiskFailing
)

func (s DiskState) String() string {
	switch s {
	case DiskSound:
		return "sound"
	case DiskFull:
		return "full"
	default:
		return "failing"
	}
}

// HoldsBack reports whether this follower's disk would refuse writes that its leader's disk takes. In the
// ISR, it would then keep them from committing. A full disk still takes the writes of an internal topic.
func (b *Broker) HoldsBack(leader *Broker, internalTopic bool) bool {
	return b != nil && leader != nil && b.DiskState > leader.DiskState && (b.DiskState != DiskFull || !internalTopic)
}
