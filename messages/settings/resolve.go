package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Default gives the settings of a broker for which nothing is set.
func Default() *Broker { return Must(nil) }

// Must is [Parse] for settings written in a program. It panics on a mistake.
func Must(static map[string]string) *Broker {
	b, _, err := Parse(static)
	if err != nil {
		panic(err)
	}
	return b
}

// Parse checks a process's static settings and resolves them. It gives one
// warning for each of Kafka's keys that has no effect here.
func Parse(static map[string]string) (b *Broker, warnings []string, err error) {
	b = &Broker{static: maps.Clone(static)}
	keys := brokerKeys(b)
	if err := checkBrokenPEM(static); err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(static)) {
		if k, a := findBrokerKey(keys, name); k != nil {
			// Even a value that another name of the key overrides is checked.
			if err := k.setAs(a, static[name]); err != nil {
				return nil, nil, err
			}
			continue
		}
		var warning string
		if prefix, _ := splitOverride(name); prefix != "" {
			warning, err = checkOverride(name, static[name])
		} else if f := findUnsupported(unsupportedBrokerKeys, name); f != nil {
			warning, err = f.check(name, static[name])
		} else {
			err = unknownBrokerKey(keys, name)
		}
		if err != nil {
			return nil, nil, err
		}
		if warning != "" {
			warnings = append(warnings, warning)
		}
	}
	for _, k := range keys {
		if found := b.lookup(&k); len(found) > 0 {
			if err := k.setAs(found[0].alias, found[0].value); err != nil {
				return nil, nil, err
			}
		}
	}
	if err := cmp.Or(b.resolveListeners(), b.Access.checkBootstrapUser(), b.checkConsistency()); err != nil {
		return nil, nil, err
	}
	return b, warnings, nil
}

// Names gives every broker key that has an effect, aliases included, in order.
func Names() []string { return brokerNames(brokerKeys(new(Broker))) }

// Synonyms gives all the broker names of a key, the given one included, or nil if
// there is no such key.
func Synonyms(name string) []string {
	k, _ := findBrokerKey(brokerKeys(new(Broker)), name)
	if k == nil {
		return nil
	}
	return brokerNames([]key{*k})
}

// IsSet reports whether the static settings give the key, under any of its names.
func (b *Broker) IsSet(name string) bool {
	k, _ := findBrokerKey(brokerKeys(new(Broker)), name)
	return k != nil && slices.ContainsFunc(k.names(), func(a alias) bool {
		_, set := b.static[a.name]
		return set
	})
}

// WithDynamic gives b's static settings, overridden by the cluster's dynamic settings
// and then by the broker's own. It keeps the maps, which must not
// change. A value that this release does not understand is skipped: a newer
// controller may have accepted it.
func (b *Broker) WithDynamic(cluster, node map[string]string) *Broker {
	if b.base != nil {
		b = b.base
	}
	if len(cluster)+len(node) == 0 {
		return b
	}
	next := *b
	next.base, next.cluster, next.node = b, cluster, node
	for _, k := range brokerKeys(&next) {
		for _, layer := range []map[string]string{cluster, node} {
			if value, set := layer[k.name]; set && k.scope != readOnly {
				k.set(strings.TrimSpace(value))
			}
		}
	}
	return &next
}

// ForTopic gives the settings of a topic with those overrides. Like WithDynamic,
// it skips what it does not understand.
func (b *Broker) ForTopic(overrides map[string]string) *Topic {
	if len(overrides) == 0 {
		return &b.Topic
	}
	t := b.Topic
	for _, k := range topicKeys(&t) {
		if value, set := overrides[k.topic]; set {
			k.set(strings.TrimSpace(value))
		}
	}
	return &t
}

// maxValueBytes bounds a value that goes into the metadata.
const maxValueBytes = 1024

// CheckTopic checks the whole of a topic's overrides. It gives one warning for
// each of Kafka's keys that has no effect here.
func (b *Broker) CheckTopic(overrides map[string]string) (warnings []string, err error) {
	t := b.Topic
	keys := topicKeys(&t)
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		value := overrides[name]
		if limit := topicValueLimit(name); len(value) > limit {
			return nil, fmt.Errorf("the value of %q is longer than %d bytes", truncate(name), limit)
		}
		if i := slices.IndexFunc(keys, func(k key) bool { return k.topic == name }); i >= 0 {
			if err := keys[i].setAs(alias{name: name}, value); err != nil {
				return nil, err
			}
			continue
		}
		f := findUnsupported(unsupportedTopicKeys, name)
		if f == nil {
			return nil, unknownTopicKey(keys, name)
		}
		warning, err := f.check(name, value)
		if err != nil {
			return nil, err
		}
		warnings = append(warnings, warning)
	}
	return warnings, t.checkConsistency()
}

// ErrClusterWide marks an attempt to give one broker its own value of a key that the controller applies.
var ErrClusterWide = errors.New("can be set for the whole cluster, not for one broker")

// CheckDynamic checks the dynamic settings that a broker would have.
func (b *Broker) CheckDynamic(cluster, node map[string]string) error {
	keys := brokerKeys(new(Broker))
	for i, layer := range []map[string]string{cluster, node} {
		for _, name := range slices.Sorted(maps.Keys(layer)) {
			k, a := findBrokerKey(keys, name)
			switch {
			case k == nil && overrideKey(name) != nil:
				return fmt.Errorf("%q cannot be changed while the cluster runs, but the files that it names can", truncate(name))
			case k == nil:
				if f := findUnsupported(unsupportedBrokerKeys, name); f != nil {
					return fmt.Errorf("%q would have no effect: %s", truncate(name), f.why)
				}
				return unknownBrokerKey(keys, name)
			case k.scope == readOnly:
				return fmt.Errorf("%s cannot be changed while the cluster runs", name)
			case name != k.name:
				return fmt.Errorf("%s cannot be changed while the cluster runs, but %s can", name, k.name)
			case k.scope == clusterWide && i > 0:
				return fmt.Errorf("%s %w", name, ErrClusterWide)
			case len(layer[name]) > maxValueBytes:
				return fmt.Errorf("the value of %s is longer than %d bytes", name, maxValueBytes)
			}
			if err := k.setAs(a, layer[name]); err != nil {
				return err
			}
		}
	}
	return b.WithDynamic(cluster, node).checkConsistency()
}

func (t *Topic) checkConsistency() error {
	if t.MinCompactionLagMs > t.MaxCompactionLagMs {
		return errors.New("min.compaction.lag.ms must not be greater than max.compaction.lag.ms")
	}
	return nil
}

func (b *Broker) checkConsistency() error {
	switch {
	case b.ReplicaFetchWaitMax > b.ReplicaLagTimeMax:
		return errors.New("replica.fetch.wait.max.ms must not be greater than replica.lag.time.max.ms")
	case b.ReplicaFetchWaitMax > b.ReplicaSocketTimeout:
		return errors.New("replica.fetch.wait.max.ms must not be greater than replica.socket.timeout.ms")
	case b.GroupMinSessionTimeout > b.GroupMaxSessionTimeout:
		return errors.New("group.min.session.timeout.ms must not be greater than group.max.session.timeout.ms")
	case b.ConsumerHeartbeatInterval >= b.ConsumerSessionTimeout:
		return errors.New("group.consumer.heartbeat.interval.ms must be less than group.consumer.session.timeout.ms")
	}
	return b.Topic.checkConsistency()
}

// brokerKeys gives the rows that have a broker name, bound to b.
func brokerKeys(b *Broker) []key {
	var keys []key
	for _, s := range sections(b) {
		keys = append(keys, s.keys...)
	}
	return slices.DeleteFunc(keys, func(k key) bool { return k.name == "" })
}

// names gives the key's broker names, in order of precedence.
func (k *key) names() []alias { return append([]alias{{name: k.name, def: k.def}}, k.aliases...) }

func brokerNames(keys []key) []string {
	var names []string
	for _, k := range keys {
		for _, a := range k.names() {
			names = append(names, a.name)
		}
	}
	slices.Sort(names)
	return names
}

func findBrokerKey(keys []key, name string) (*key, alias) {
	for i := range keys {
		for _, a := range keys[i].names() {
			if a.name == name {
				return &keys[i], a
			}
		}
	}
	return nil, alias{}
}

func unknownBrokerKey(keys []key, name string) error {
	if i := slices.IndexFunc(keys, func(k key) bool { return k.topic == name && name != "" }); i >= 0 {
		return fmt.Errorf("%s is a topic setting; a broker's default for it is %s", name, keys[i].name)
	}
	return unknown("broker", name, brokerNames(keys), unsupportedBrokerKeys)
}

func unknownTopicKey(keys []key, name string) error {
	if k, _ := findBrokerKey(keys, name); k != nil && name != "" {
		return fmt.Errorf("%s is a broker setting; on a topic it is %s", name, k.topic)
	}
	var known []string
	for _, k := range keys {
		known = append(known, k.topic)
	}
	return unknown("topic", name, known, unsupportedTopicKeys)
}

// setAs stores a value that was given under one of the key's names.
func (k *key) setAs(a alias, value string) error {
	switch {
	case k.set(strings.TrimSpace(a.convert(value))):
		return nil
	case k.sensitive():
		return fmt.Errorf("invalid value for %s: it must be %s", a.name, k.valid())
	}
	return fmt.Errorf("invalid value %q for %s: it must be %s", truncate(value), a.name, k.valid())
}

// convert restates a value in the unit of the key's first name. What is not a
// positive number is left for the key's parser to accept or refuse.
func (a alias) convert(value string) string {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	switch {
	case a.factor == 0 || err != nil || n <= 0:
		return value
	case n > math.MaxInt64/a.factor:
		return maxLong
	default:
		return strconv.FormatInt(n*a.factor, 10)
	}
}
