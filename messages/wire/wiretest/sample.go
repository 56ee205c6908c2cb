// Package wiretest makes a request of any API and reads the codes of any response, for
// tests that walk the table of APIs. It goes by the names of fields, so it covers a new
// API without being told of it.
//
// This package is the broker's own and may change in any release.
package wiretest

import (
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Subject is what a sample is about.
type Subject struct {
	Topic           string
	TopicID         [16]byte
	Group           string
	TransactionalID string
}

// Sample makes a request with one item in each list. It names the subject wherever the
// API can, and partition 0. It waits for nothing, and is not always one that succeeds.
func Sample(key kmsg.Key, version int16, about Subject) kmsg.Request {
	request := key.Request()
	about.fill("", reflect.ValueOf(request).Elem())
	request.SetVersion(version)
	switch r := request.(type) {
	case *kmsg.ProduceRequest:
		var builder batch.Builder
		builder.Add(1, []byte("key"), []byte("value"))
		r.Acks, r.TransactionID, r.Topics[0].Partitions[0].Records = 1, nil, builder.Build()
	case *kmsg.FetchRequest:
		r.ForgottenTopics = nil
	case *kmsg.MetadataRequest:
		r.Topics[0].TopicID = [16]byte{}
	case *kmsg.DeleteTopicsRequest:
		r.Topics[0].TopicID = [16]byte{}
	case *kmsg.CreateTopicsRequest:
		r.Topics[0] = kmsg.CreateTopicsRequestTopic{Topic: about.Topic, NumPartitions: 1, ReplicationFactor: 1}
	case *kmsg.ListPartitionReassignmentsRequest:
		r.Topics = nil
	case *kmsg.ListGroupsRequest:
		r.StatesFilter, r.TypesFilter = nil, nil
	case *kmsg.ListTransactionsRequest:
		r.StateFilters, r.ProducerIDFilters = nil, nil
	case *kmsg.ListConfigResourcesRequest:
		r.ResourceTypes[0] = int8(kmsg.ConfigResourceTypeTopic)
	}
	// A trip through the wire form drops the fields that the version lacks.
	decoded := key.Request()
	decoded.SetVersion(version)
	if err := decoded.ReadFrom(request.AppendTo(nil)); err != nil {
		panic("wiretest: " + key.Name() + ": " + err.Error())
	}
	return decoded
}

func (s Subject) fill(field string, v reflect.Value) {
	switch v.Interface().(type) {
	case kmsg.Tags, []byte:
		return
	case kmsg.ConfigResourceType, kmsg.ACLResourceType:
		v.SetInt(int64(kmsg.ACLResourceTypeTopic)) // a topic has the same number in both
		return
	case kmsg.ACLOperation, kmsg.ACLPermissionType, kmsg.ACLResourcePatternType:
		v.SetInt(int64(kmsg.ACLOperationRead)) // which is also Allow, and Literal
		return
	case [16]byte:
		if field == "TopicID" {
			v.Set(reflect.ValueOf(s.TopicID))
		}
		return
	}
	switch text, named := s.text(field); {
	case v.Kind() == reflect.Struct:
		if defaults, ok := v.Addr().Interface().(interface{ Default() }); ok {
			defaults.Default()
		}
		for i := range v.NumField() {
			s.fill(v.Type().Field(i).Name, v.Field(i))
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		s.fill(field, v.Index(0))
	case v.Kind() == reflect.String && named:
		v.SetString(text)
	case v.Kind() == reflect.Pointer && v.Type().Elem().Kind() == reflect.String && named:
		v.Set(reflect.ValueOf(&text))
	case field == "TimeoutMillis":
		v.SetInt(30_000)
	case strings.HasSuffix(field, "AuthorizedOperations"):
		v.SetBool(true)
	}
}

func (s Subject) text(field string) (text string, named bool) {
	switch field {
	case "Topic", "TopicNames", "SubscribedTopicNames", "ResourceName":
		return s.Topic, true
	case "Group", "Groups", "CoordinatorKey", "CoordinatorKeys":
		return s.Group, true
	case "TransactionalID", "TransactionalIDs":
		return s.TransactionalID, true
	case "MemberID", "Name", "Value", "Protocol", "ProtocolType":
		return "sample", true
	}
	return "", false
}

// Codes gives the error codes in a response, in order and without zeros or repeats.
func Codes(response kmsg.Response) []messages.Code {
	var codes []messages.Code
	var walk func(field string, v reflect.Value)
	walk = func(field string, v reflect.Value) {
		switch {
		case v.Kind() == reflect.Struct && field != "UnknownTags":
			for i := range v.NumField() {
				walk(v.Type().Field(i).Name, v.Field(i))
			}
		case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
			for i := range v.Len() {
				walk(field, v.Index(i))
			}
		case field == "ErrorCode" && v.Int() != 0:
			codes = append(codes, messages.Code(v.Int()))
		}
	}
	walk("", reflect.ValueOf(response).Elem())
	slices.Sort(codes)
	return slices.Compact(codes)
}

// Denied reports whether a response refuses any part of its request for want of a right.
func Denied(response kmsg.Response) bool {
	return slices.ContainsFunc(Codes(response), func(code messages.Code) bool {
		return code == kerr.TopicAuthorizationFailed.Code || code == kerr.GroupAuthorizationFailed.Code ||
			code == kerr.ClusterAuthorizationFailed.Code || code == kerr.TransactionalIDAuthorizationFailed.Code
	})
}
