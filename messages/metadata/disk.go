package metadata

// DiskState is what a broker says of its disk. A greater state is a worse one.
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

// HoldsBack reports whether a follower's disk would refuse writes that its leader's
// takes, so that in the ISR it could only keep them from committing. A full disk still
// takes those of an internal topic.
func (b *Broker) HoldsBack(leader *Broker, internalTopic bool) bool {
	return b != nil && leader != nil && b.DiskState > leader.DiskState && (b.DiskState != DiskFull || !internalTopic)
}
