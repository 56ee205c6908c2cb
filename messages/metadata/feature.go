package metadata

// FeatureLevel says which formats a cluster's brokers may write. The controller
// raises it once every registered broker supports the next, and it never falls.
//
// The metadata is stored in the format that has the level's number, and a broker
// refuses a format that it does not know. So no broker ever rewrites metadata with
// fields that it would drop.
type FeatureLevel uint8

// The levels. To add a field to the metadata, add a level, and leave the field empty below it.
const (
	// FirstLevel is assumed for metadata and brokers that state no level.
	FirstLevel FeatureLevel = 1
	// LossLevel adds [Partition.Lost] and [Broker.Stored].
	LossLevel FeatureLevel = 2

	// SupportedLevel is the highest level that this release reads and writes.
	SupportedLevel = LossLevel
)

// OrFirst returns the level, or [FirstLevel] if it is zero.
func (l FeatureLevel) OrFirst() FeatureLevel { return max(l, FirstLevel) }
