package metadata_test

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages/metadata"
)

// storedFields has the fields of the metadata that each level added. A released level's list
// never changes: its brokers would drop a field that they do not know.
var storedFields = map[metadata.FeatureLevel]string{
	metadata.FirstLevel: `
		Image.cluster Image.position Position.g Position.s Position.h Image.controller Image.brokers Broker.id Broker.epoch Broker.incarnation
		Broker.disk Broker.rack Broker.endpoints Endpoint.listener Endpoint.host Endpoint.port Broker.peer Broker.fenced Broker.draining
		Broker.diskstate Broker.cramped Broker.dead Image.topics Topic.id Topic.name Topic.config Topic.grows Topic.partitions Partition.r
		Partition.add Partition.rm Partition.bal Partition.pin Partition.isr Partition.elr Partition.last Partition.min Partition.l Partition.le
		Partition.pe Image.removals Removal.n Removal.p PartitionID.t PartitionID.i Removal.t Removal.s Image.configs Image.producer Image.access
		Access.users User.name User.credentials Credential.mechanism Credential.iterations Credential.salt Credential.stored Credential.server
		User.super Access.acls
		ACL.Resource ACL.Pattern ACL.Name ACL.Principal ACL.Host ACL.Operation ACL.Permission
		Access.quotas Quota.entity QuotaEntity.user QuotaPart.s QuotaPart.n QuotaEntity.client Quota.produce Quota.fetch
		Access.bootstrapped Access.decoy Delta.g Delta.s Delta.prev Delta.cluster Delta.controller Delta.brokers Delta.unregistered Delta.deleted
		Delta.topics TopicChange.id TopicChange.header TopicChange.partitions PartitionChange.i PartitionChange.p Delta.ended Delta.removals
		Delta.configs ConfigChange.n ConfigChange.v Delta.producer Delta.access AccessChange.users AccessChange.deleted AccessChange.acls
		AccessChange.quotas AccessChange.bootstrapped AccessChange.decoy`,
	metadata.LossLevel: `Image.level Delta.level Broker.stored Partition.lost Loss.n Loss.c Loss.i Loss.s Loss.e EpochEnd.e EpochEnd.o`,
}

func collectFields(t reflect.Type, fields *[]string) {
	if row, isTable := rowType(t); isTable {
		t = row
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		collectFields(t.Elem(), fields)
	case reflect.Struct:
		for field := range t.Fields() {
			tag, _, _ := strings.Cut(field.Tag.Get("msgpack"), ",")
			if name := t.Name() + "." + cmp.Or(tag, field.Name); field.IsExported() && !slices.Contains(*fields, name) {
				*fields = append(*fields, name)
				collectFields(field.Type, fields)
			}
		}
	}
}

func TestEveryStoredFieldBelongsToAFeatureLevel(t *testing.T) {
	var fields, listed []string
	collectFields(reflect.TypeFor[metadata.Image](), &fields)
	collectFields(reflect.TypeFor[metadata.Delta](), &fields)
	for level := metadata.FirstLevel; level <= metadata.SupportedLevel; level++ {
		listed = append(listed, strings.Fields(storedFields[level])...)
	}
	if added := slices.DeleteFunc(slices.Clone(fields), func(f string) bool { return slices.Contains(listed, f) }); len(added) > 0 {
		t.Errorf("these need a new feature level: %s", added)
	}
	if gone := slices.DeleteFunc(listed, func(f string) bool { return slices.Contains(fields, f) }); len(gone) > 0 {
		t.Errorf("stored metadata may have these, and they would be dropped: %s", gone)
	}
}

func TestMetadataIsStoredInTheFormatOfItsLevel(t *testing.T) {
	for level, format := range map[metadata.FeatureLevel]byte{0: 1, metadata.LossLevel: 2, metadata.SupportedLevel + 1: byte(metadata.SupportedLevel) + 1} {
		delta := &metadata.Delta{Sequence: 1, Level: level}
		image, err := metadata.EmptyImage().Apply(delta)
		if err != nil {
			t.Fatal(err)
		}
		_, deltaErr := metadata.DecodeDelta(delta.Encode())
		_, imageErr := metadata.DecodeImage(image.Encode())
		if newer := level > metadata.SupportedLevel; delta.Encode()[1] != format || image.Encode()[1] != format || (deltaErr != nil) != newer || (imageErr != nil) != newer {
			t.Errorf("level %d: formats %d and %d, errors %v and %v", level, delta.Encode()[1], image.Encode()[1], deltaErr, imageErr)
		}
	}
}
