package access

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/messages/rights"
)

const (
	userType = "User:"
	wildcard = rights.Wildcard
)

// principalOf takes a name with its type or without.
func principalOf(user string) string { return userType + strings.TrimPrefix(user, userType) }

// nameOf gives an ACL's pattern as the command line takes it.
func nameOf(acl client.ACL) string {
	if acl.Prefixed {
		return acl.Name + wildcard
	}
	return acl.Name
}

// applicable lists the operations that mean something for each type of resource.
var applicable = map[client.ResourceType][]client.Operation{
	client.OnTopic: {
		client.OpAll, client.OpRead, client.OpWrite, client.OpCreate, client.OpDelete, client.OpAlter,
		client.OpDescribe, client.OpDescribeConfigs, client.OpAlterConfigs,
	},
	client.OnGroup:           {client.OpAll, client.OpRead, client.OpDelete, client.OpDescribe},
	client.OnTransactionalID: {client.OpAll, client.OpWrite, client.OpDescribe},
	client.OnCluster: {
		client.OpAll, client.OpCreate, client.OpAlter, client.OpDescribe, client.OpDescribeConfigs, client.OpAlterConfigs,
		client.OpClusterAction, client.OpIdempotentWrite,
	},
}

// The roles give what those of Kafka's kafka-acls do.
var (
	producerRole = map[client.ResourceType][]client.Operation{
		client.OnTopic:           {client.OpWrite, client.OpCreate, client.OpDescribe},
		client.OnTransactionalID: {client.OpWrite, client.OpDescribe},
	}
	consumerRole = map[client.ResourceType][]client.Operation{
		client.OnTopic: {client.OpRead, client.OpDescribe},
		client.OnGroup: {client.OpRead},
	}
)

type resource struct {
	kind client.ResourceType
	name string
}

// selection is the flags that name resources, operations and hosts.
type selection struct {
	topics, groups, transactions, hosts, operationNames []string
	cluster, producer, consumer                         bool

	// These are set by parse.
	resources  []resource
	operations []client.Operation
}

func (s *selection) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&s.topics, "topic", nil, "a topic's `NAME`; may be repeated, as may the next two")
	flags.StringArrayVar(&s.groups, "group", nil, "a group's `NAME`")
	flags.StringArrayVar(&s.transactions, "transactional-id", nil, "a transactional `ID`")
	flags.BoolVar(&s.cluster, "cluster", false, "the cluster itself")
	flags.StringSliceVar(&s.operationNames, "operation", nil, "a `LIST` of "+words(allOperations()))
	flags.BoolVar(&s.producer, "producer", false, "what a producer needs of topics and transactional IDs")
	flags.BoolVar(&s.consumer, "consumer", false, "what a consumer needs of topics and groups")
	flags.StringSliceVar(&s.hosts, "host", nil, "a `LIST` of clients' IP addresses or networks (default any)")
}

func allOperations() []client.Operation {
	return append(slices.Clone(applicable[client.OnTopic]), client.OpClusterAction, client.OpIdempotentWrite)
}

func words(operations []client.Operation) string {
	var all []string
	for _, operation := range operations {
		all = append(all, word(operation))
	}
	return strings.Join(all, ", ")
}

func (s *selection) parse() error {
	add := func(kind client.ResourceType, names ...string) {
		for _, name := range names {
			s.resources = append(s.resources, resource{kind, name})
		}
	}
	add(client.OnTopic, s.topics...)
	add(client.OnGroup, s.groups...)
	add(client.OnTransactionalID, s.transactions...)
	if s.cluster {
		add(client.OnCluster, rights.ClusterResource)
	}
	if slices.ContainsFunc(s.resources, func(r resource) bool { return r.name == "" }) {
		return errors.New("a resource's name is empty; '*' stands for all")
	}
	all, bare := allOperations(), strings.NewReplacer("-", "", "_", "").Replace
	for _, name := range s.operationNames {
		i := slices.IndexFunc(all, func(op client.Operation) bool { return strings.EqualFold(bare(string(op)), bare(name)) })
		if i < 0 {
			return fmt.Errorf("%q is not an operation: choose from %s", name, words(all))
		}
		s.operations = append(s.operations, all[i])
	}
	return nil
}

// operationsOn gives the operations that the flags name for a type of resource.
func (s *selection) operationsOn(kind client.ResourceType) []client.Operation {
	return slices.DeleteFunc(slices.Clone(applicable[kind]), func(op client.Operation) bool {
		return !slices.Contains(s.operations, op) && !s.roleHas(kind, op)
	})
}

func (s *selection) roleHas(kind client.ResourceType, op client.Operation) bool {
	return s.producer && slices.Contains(producerRole[kind], op) || s.consumer && slices.Contains(consumerRole[kind], op)
}

// expand gives the ACLs to create, and refuses any that could have no effect.
func (s *selection) expand(user string, deny bool) (acls []client.ACL, err error) {
	if err := cmp.Or(s.parse(), s.checkComplete(user)); err != nil {
		return nil, err
	}
	hosts := s.hosts
	if len(hosts) == 0 {
		hosts = []string{wildcard}
	}
	for _, r := range s.resources {
		operations := s.operationsOn(r.kind)
		if len(operations) == 0 {
			return nil, fmt.Errorf("nothing applies to --%s: give --operation from %s", word(r.kind), words(applicable[r.kind]))
		}
		acl := client.ACL{Principal: principalOf(user), Resource: r.kind, Name: r.name, Deny: deny}
		if r.name != wildcard {
			acl.Name, acl.Prefixed = strings.CutSuffix(r.name, wildcard)
		}
		if r.kind == client.OnTopic && r.name != wildcard && strings.ContainsAny(acl.Name, "*, ") {
			return nil, fmt.Errorf("no topic can match %q: give one name for each --topic, with a * only at its end", r.name)
		}
		for _, acl.Host = range hosts {
			for _, acl.Operation = range operations {
				acls = append(acls, acl)
			}
		}
	}
	for _, op := range s.operations {
		if !slices.ContainsFunc(acls, func(acl client.ACL) bool { return acl.Operation == op }) {
			return nil, fmt.Errorf("the operation %s applies to none of these resources", word(op))
		}
	}
	return acls, nil
}

func (s *selection) checkComplete(user string) error {
	switch {
	case principalOf(user) == userType:
		return errors.New("the user's name is empty; '*' stands for everybody")
	case len(s.resources) == 0:
		return errors.New("name a resource with --topic, --group, --transactional-id or --cluster")
	}
	for _, host := range s.hosts {
		_, notAddress := netip.ParseAddr(host)
		if _, notNetwork := netip.ParsePrefix(host); host != wildcard && notAddress != nil && notNetwork != nil {
			return fmt.Errorf("--host takes an IP address or a network such as 10.0.0.0/8, not %q: brokers look up no names", host)
		}
	}
	return nil
}

// matches reports whether the flags select an ACL. With covering, a name selects the
// wildcards and prefixes that cover it too, and an operation selects "all".
func (s *selection) matches(acl client.ACL, covering bool) bool {
	names := func(r resource) bool {
		covers := acl.Prefixed && strings.HasPrefix(r.name, acl.Name) || nameOf(acl) == wildcard
		return r.kind == acl.Resource && (r.name == nameOf(acl) || covering && covers)
	}
	anyOperation := len(s.operations) == 0 && !s.producer && !s.consumer || covering && acl.Operation == client.OpAll
	return (len(s.resources) == 0 || slices.ContainsFunc(s.resources, names)) &&
		(len(s.hosts) == 0 || slices.Contains(s.hosts, acl.Host) || covering && acl.Host == wildcard) &&
		(anyOperation || slices.Contains(s.operations, acl.Operation) || s.roleHas(acl.Resource, acl.Operation))
}
