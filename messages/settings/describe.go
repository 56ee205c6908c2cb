package settings

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Entry is one setting as DescribeConfigs gives it, with synonyms and documentation.
type Entry = kmsg.DescribeConfigsResponseResourceConfig

// layerValue is a value that some layer gives under one of a key's names.
type layerValue struct {
	alias
	value  string
	source kmsg.ConfigSource
}

// lookup gives every value that b has for a key, the one in force first.
func (b *Broker) lookup(k *key) []layerValue {
	var found []layerValue
	if k.name == "" {
		return nil
	}
	add := func(layer map[string]string, source kmsg.ConfigSource) {
		for _, a := range k.names() {
			if value, set := layer[a.name]; set {
				found = append(found, layerValue{a, value, source})
			}
		}
	}
	add(b.node, kmsg.ConfigSourceDynamicBrokerConfig)
	add(b.cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	add(b.static, kmsg.ConfigSourceStaticBrokerConfig)
	for _, a := range k.names() {
		if a.def != "" {
			found = append(found, layerValue{a, a.def, kmsg.ConfigSourceDefaultConfig})
		}
	}
	return found
}

// Describe lists a broker's settings, in order of name.
func (b *Broker) Describe() []Entry {
	var entries []Entry
	for name, value := range b.static {
		if k := overrideKey(name); k != nil {
			entries = append(entries, singleEntry(name, k, value, kmsg.ConfigSourceStaticBrokerConfig))
		}
	}
	for _, k := range brokerKeys(new(Broker)) {
		found := b.lookup(&k)
		for _, a := range k.names() {
			e := newEntry(a.name, &k, found)
			e.ReadOnly = k.scope == readOnly || a.name != k.name
			if a.factor > 1 {
				e.ConfigType = kmsg.ConfigTypeInt
			}
			if i := slices.IndexFunc(found, func(f layerValue) bool { return f.name == a.name }); i >= 0 {
				setValue(&e, found[i].value, found[i].source)
			} else if len(k.aliases) > 0 && k.aliases[0].factor == 0 {
				// These names are one setting in one unit, so each shows the value in force.
				setValue(&e, found[0].value, found[0].source)
			}
			entries = append(entries, e)
		}
	}
	return sorted(entries)
}

// DescribeCluster lists the cluster's dynamic settings, in order of name.
func (b *Broker) DescribeCluster() []Entry {
	var entries []Entry
	for _, k := range brokerKeys(new(Broker)) {
		if value, set := b.cluster[k.name]; set {
			entries = append(entries, singleEntry(k.name, &k, value, kmsg.ConfigSourceDynamicDefaultBrokerConfig))
		}
	}
	return sorted(entries)
}

// DescribeTopic lists the settings of a topic with those overrides, in order of name.
func (b *Broker) DescribeTopic(overrides map[string]string) []Entry {
	var entries []Entry
	keys := topicKeys(new(Topic))
	for name, value := range overrides {
		if f := findUnsupported(unsupportedTopicKeys, name); f != nil {
			keys = append(keys, key{topic: name, parser: text(&value), doc: "No effect: " + f.why + "."})
		}
	}
	for _, k := range keys {
		found := b.lookup(&k)
		if value, set := overrides[k.topic]; set {
			found = slices.Insert(found, 0, layerValue{alias{name: k.topic}, value, kmsg.ConfigSourceDynamicTopicConfig})
		}
		if len(found) > 0 {
			e := newEntry(k.topic, &k, found)
			setValue(&e, found[0].convert(found[0].value), found[0].source)
			entries = append(entries, e)
		}
	}
	return sorted(entries)
}

// TopicList gives the value in force of a topic key, and whether the key is a list.
func (b *Broker) TopicList(overrides map[string]string, name string) (items []string, isList bool) {
	return listIn(b.DescribeTopic(overrides), name)
}

// List gives the value in force of a broker key, and whether the key is a list.
func (b *Broker) List(name string) (items []string, isList bool) { return listIn(b.Describe(), name) }

func listIn(entries []Entry, name string) ([]string, bool) {
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name && e.ConfigType == kmsg.ConfigTypeList })
	if i < 0 || entries[i].Value == nil {
		return nil, i >= 0
	}
	return SplitList(*entries[i].Value), true
}

func newEntry(name string, k *key, found []layerValue) Entry {
	e := kmsg.NewDescribeConfigsResponseResourceConfig()
	e.Name, e.ConfigType, e.Documentation = name, k.kind, new(k.doc)
	e.Source, e.IsDefault, e.IsSensitive = kmsg.ConfigSourceDefaultConfig, true, k.sensitive()
	for _, f := range found {
		s := kmsg.NewDescribeConfigsResponseResourceConfigConfigSynonym()
		s.Name, s.Value, s.Source = f.name, shown(k.kind, f.value), f.source
		e.ConfigSynonyms = append(e.ConfigSynonyms, s)
	}
	return e
}

// singleEntry describes a value that has no synonyms but itself.
func singleEntry(name string, k *key, value string, source kmsg.ConfigSource) Entry {
	e := newEntry(name, k, []layerValue{{alias{name: name}, value, source}})
	e.ReadOnly = source == kmsg.ConfigSourceStaticBrokerConfig
	setValue(&e, value, source)
	return e
}

func setValue(e *Entry, value string, source kmsg.ConfigSource) {
	e.Value, e.Source, e.IsDefault = shown(e.ConfigType, value), source, source == kmsg.ConfigSourceDefaultConfig
}

// shown spells a value as Kafka shows it, which for a secret is null.
func shown(kind kmsg.ConfigType, value string) *string {
	value = strings.TrimSpace(value)
	switch kind {
	case kmsg.ConfigTypePassword:
		return nil
	case kmsg.ConfigTypeList:
		return new(strings.Join(SplitList(value), ","))
	case kmsg.ConfigTypeBoolean:
		return new(strings.ToLower(value))
	default:
		return &value
	}
}

func sorted(entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries
}
