//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// storeTopics leaves a topic that has grown and one that was deleted, and notes the IDs.
func (s *fixture) storeTopics() item {
	s.createTopic("grown")
	s.createTopic("deleted")
	s.run("", "topic", "alter", "grown", "--partitions", "3")
	s.run("", "topic", "delete", "deleted")
	before, err := s.Brokers[0].Metadata("grown")
	rig.Check(s.t, err)

	return item{check: func() (err error) {
		for _, b := range s.Brokers {
			now, metadataErr := b.Metadata("grown")
			if metadataErr != nil {
				return metadataErr
			}
			if _, deletedErr := b.Topic("deleted"); !errors.Is(deletedErr, kerr.UnknownTopicOrPartition) {
				return errors.Join(fmt.Errorf("broker %d does not call the deleted topic unknown", b.ID), deletedErr)
			}
			err = errors.Join(err, same("the cluster ID", before.ClusterID, now.ClusterID),
				same("the topic ID", before.Topics[0].TopicID, now.Topics[0].TopicID), same("the partitions", 3, len(now.Topics[0].Partitions)))
		}
		return err
	}}
}

// storeSettings sets one on a topic, one on the cluster and one on a single broker.
func (s *fixture) storeSettings() item {
	s.createTopic("configured", "retention.ms=123456789")
	s.alterBrokers("log.retention.bytes", "987654321000")
	s.alterBrokers("message.max.bytes", "2000000", 1)
	value := func(configs kadm.ResourceConfigs, key string) string {
		for _, resource := range configs {
			for _, config := range resource.Configs {
				if config.Key == key {
					return fmt.Sprint(config.MaybeValue(), " from ", config.Source)
				}
			}
		}
		return ""
	}
	return item{check: func() error {
		topic, topicErr := s.admin.DescribeTopicConfigs(rig.Context(s.t), "configured")
		broker, brokerErr := s.admin.DescribeBrokerConfigs(rig.Context(s.t), 1)
		return errors.Join(topicErr, brokerErr, same("the settings",
			[]string{"123456789 from DYNAMIC_TOPIC_CONFIG", "987654321000 from DYNAMIC_DEFAULT_BROKER_CONFIG", "2000000 from DYNAMIC_BROKER_CONFIG"},
			[]string{value(topic, "retention.ms"), value(broker, "log.retention.bytes"), value(broker, "message.max.bytes")}))
	}}
}

// alterBrokers changes a setting of the brokers named, or else of the cluster.
func (s *fixture) alterBrokers(key, value string, ids ...int32) {
	s.t.Helper()
	answers, err := s.admin.AlterBrokerConfigs(rig.Context(s.t), []kadm.AlterConfig{{Name: key, Value: &value}}, ids...)
	rig.Check(s.t, err)
	rig.Check(s.t, answers[0].Err)
}

// storeAccess leaves a user with ACLs and a quota, which each broker must go on enforcing.
func (s *fixture) storeAccess() item {
	const user, password = "billing", "a password"
	s.createTopic("invoices.open")
	s.createTopic("invoices.secret")
	s.run(password+"\n", "user", "create", user)
	s.run("", "acl", "allow", user, "--topic", "invoices.*", "--operation", "describe")
	s.run("", "acl", "deny", user, "--topic", "invoices.secret", "--operation", "describe")
	s.run("", "quota", "set", "--user", user, "--produce", "1000000")

	// visible signs in to one broker, and lists the topics that the user may see.
	visible := func(b *rig.Broker, auth scram.Auth) (topics []string, err error) {
		client := s.client(kgo.SeedBrokers(b.Secured["SASL_PLAINTEXT"]), kgo.SASL(auth.AsSha512Mechanism()))
		defer client.Close()
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(rig.Context(s.t), client.SeedBrokers()[0])
		if err != nil {
			return nil, err
		}
		for _, topic := range metadata.Topics {
			topics = append(topics, *topic.Topic)
		}
		return topics, nil
	}
	return item{check: func() error {
		quotas, err := s.admin.DescribeClientQuotas(rig.Context(s.t), false, nil)
		err = errors.Join(err, same("the quotas", kadm.DescribedClientQuotas{{
			Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new(user)}}, Values: kadm.ClientQuotaValues{{Key: "producer_byte_rate", Value: 1e6}},
		}}, quotas))
		for _, b := range s.Brokers {
			topics, userErr := visible(b, scram.Auth{User: user, Pass: password})
			all, adminErr := visible(b, scram.Auth{User: rig.User, Pass: rig.Password})
			err = errors.Join(err, userErr, adminErr, same("the topics that the user sees", []string{"invoices.open"}, topics),
				same("whether the bootstrap user sees a denied topic", true, slices.Contains(all, "invoices.secret")))
		}
		return err
	}}
}

// storeMove begins a move that is throttled too hard to end before the upgrade does.
func (s *fixture) storeMove() item {
	const topic, throttle = "moving", "balancer.throttle.bytes.per.second"
	s.CreateTopic(topic, 1, 2, "min.insync.replicas=1")
	values := numbered(strings.Repeat("x", 100_000), 200)
	s.write(s.client(kgo.ProducerBatchCompression(kgo.NoCompression())), topic, values...)
	state, err := s.Brokers[0].Topic(topic)
	rig.Check(s.t, err)
	kept, dropped := state.Partitions[0].Replicas[0], state.Partitions[0].Replicas[1]
	added := 1 + 2 + 3 - kept - dropped

	// The throttle must be in force on the new broker before the move begins.
	s.alterBrokers(throttle, "1000", added)
	s.run("", "cluster", "move", topic, "0", "--to", fmt.Sprint(kept, ",", added), "--no-wait")

	return item{
		check: func() error {
			moves, err := s.admin.ListPartitionReassignments(rig.Context(s.t), kadm.TopicsSet{topic: {0: {}}})
			move := moves[topic][0]
			return errors.Join(err, same("the replicas added and dropped", [][]int32{{added}, {dropped}}, [][]int32{move.AddingReplicas, move.RemovingReplicas}))
		},
		resume: func() {
			s.alterBrokers(throttle, "-1", added)
			rig.Eventually(s.t, "the end of the move", func() error {
				state, err := s.Brokers[0].Topic(topic)
				if err != nil {
					return err
				}
				return same("the replicas", []int32{kept, added}, state.Partitions[0].Replicas)
			})
			// With the old copy gone, the records must come from the new one.
			s.await(s.today, "cluster", "move", topic, "0", "--to", fmt.Sprint(added))
			rig.Check(s.t, s.holds(topic, values...))
		},
	}
}

// snapshotMetadata makes and deletes ACLs through each broker in turn, until the controller
// has replaced the log in Consul with a snapshot. It does that after 1 MiB of changes.
func (s *fixture) snapshotMetadata() {
	s.t.Helper()
	oldest := func() string {
		keys := rig.Output(s.t, "", rig.ConsulPath(s.t), "kv", "get", "-http-addr", s.Consul.Addr, "-keys", "troupe/troupe/log/")
		return strings.Fields(keys)[0]
	}
	const principal = "User:filler"
	create := &kmsg.CreateACLsRequest{Version: 3}
	for _, name := range numbered(strings.Repeat("x", 1000), 200) {
		create.Creations = append(create.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: principal, Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	remove := &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal: new(principal), Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}}

	before := oldest()
	rig.Eventually(s.t, "a snapshot in Consul", func() error {
		for _, b := range s.Brokers {
			_, createErr := rig.Request(b.Addr, create)
			removed, err := rig.Request(b.Addr, remove)
			if err = errors.Join(createErr, err); err != nil {
				return err
			}
			if count := len(removed.(*kmsg.DeleteACLsResponse).Results[0].MatchingACLs); count != len(create.Creations) {
				return fmt.Errorf("broker %d made and deleted %d of %d ACLs", b.ID, count, len(create.Creations))
			}
		}
		if oldest() == before {
			return fmt.Errorf("the log still starts at %s", before)
		}
		return nil
	})
	s.check()
}
