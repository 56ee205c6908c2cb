package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages/rights"
)

func ACLCommand(p cli.Process) *cobra.Command {
	allow := &cobra.Command{
		Use: "allow USER", Short: "Give a user rights",
		Example: `  troupe acl allow billing --producer --topic invoices
  troupe acl allow billing --consumer --topic 'orders.*' --group billing
  troupe acl allow ops --operation describe,alter --cluster --host 10.0.0.0/8`,
	}
	deny := &cobra.Command{
		Use: "deny USER", Short: "Deny a user rights, whatever other ACLs allow",
		Example: `  troupe acl deny '*' --operation delete --topic invoices`,
	}
	return cli.Group("acl", "Manage who may do what", listACLs(p), addACLs(p, allow, false), addACLs(p, deny, true), removeACLs(p))
}

const namingHelp = "USER is a user's name, a certificate's, or * for everybody. A resource's name that ends in *\n" +
	"stands for all that begin with the rest."

func addACLs(p cli.Process, cmd *cobra.Command, deny bool) *cobra.Command {
	cmd.Args, cmd.Long, cmd.ValidArgsFunction = cli.Args("USER"), cmd.Short+".\n"+namingHelp, p.Complete(userNames)
	var (
		chosen selection
		acls   []client.ACL
	)
	chosen.register(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		acls, err = chosen.expand(args[0], deny)
		return err
	}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		if err := s.Admin.CreateACLs(ctx, acls...); err != nil {
			return err
		}
		return printACLs(s, "", acls)
	})
}

func listACLs(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list [USER]", Short: "List ACLs", Args: cli.Args("[USER]"),
		Long:    "List the ACLs that apply to a user and on resources, wildcards and prefixes included.",
		Example: "  troupe acl list\n  troupe acl list billing --topic invoices",
	}
	return withMatches(p, cmd, true, func(_ context.Context, s *cli.Session, acls []client.ACL) error { return printACLs(s, "", acls) })
}

func removeACLs(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove USER", Short: "Remove a user's ACLs", Args: cli.Args("USER"),
		Long:    "Remove the ACLs that name a user, or those of them that the flags select. Names are matched as\nthe ACLs have them: --topic invoices leaves an ACL for 'inv*' alone. ACLs that deny are removed\nonly with --deny, since that gives the user more rights.",
		Example: "  troupe acl remove billing --producer --topic invoices\n  troupe acl remove billing",
	}
	yes := cli.YesFlag(cmd)
	return withMatches(p, cmd, false, func(ctx context.Context, s *cli.Session, acls []client.ACL) error {
		if len(acls) == 0 {
			return errors.New("no ACL matches, so nothing was removed: see 'troupe acl list', and add --deny for one that denies")
		}
		if err := s.Confirm(ctx, *yes, "Remove %s of %s?", display.Plural(len(acls), "ACL"), acls[0].Principal); err != nil {
			return err
		}
		if err := s.Admin.DeleteACLs(ctx, acls...); err != nil {
			return err
		}
		return printACLs(s, "Removed "+display.Plural(len(acls), "ACL")+":", acls)
	})
}

// withMatches runs an action on the ACLs that a command line selects.
func withMatches(p cli.Process, cmd *cobra.Command, covering bool, action func(context.Context, *cli.Session, []client.ACL) error) *cobra.Command {
	var chosen selection
	chosen.register(cmd)
	allows, denies := cmd.Flags().Bool("allow", false, "only ACLs that allow"), cmd.Flags().Bool("deny", false, "only ACLs that deny")
	cmd.MarkFlagsMutuallyExclusive("allow", "deny")
	cmd.ValidArgsFunction = p.Complete(userNames)
	cmd.PreRunE = func(*cobra.Command, []string) error { return chosen.parse() }
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		acls, err := s.Admin.ACLs(ctx)
		if err != nil {
			return err
		}
		return action(ctx, s, slices.DeleteFunc(acls, func(acl client.ACL) bool {
			named := len(args) == 0 || acl.Principal == principalOf(args[0]) || covering && acl.Principal == principalOf(wildcard)
			skipDenials := *allows || !covering && !*denies // Removing a denial widens rights.
			return !named || skipDenials && acl.Deny || *denies && !acl.Deny || !chosen.matches(acl, covering)
		}))
	})
}

type aclJSON struct {
	Principal string              `json:"principal"`
	Operation client.Operation    `json:"operation"`
	Resource  client.ResourceType `json:"resource"`
	Name      string              `json:"name"`
	Prefixed  bool                `json:"prefixed"`
	Host      string              `json:"host"`
	Deny      bool                `json:"deny"`
}

// printACLs gives ACLs that differ only in their operation one row.
func printACLs(s *cli.Session, heading string, acls []client.ACL) error {
	listed := []aclJSON{}
	var rows []client.ACL
	operations := make(map[client.ACL][]string)
	for _, acl := range acls {
		listed = append(listed, aclJSON(acl))
		operation := word(acl.Operation)
		acl.Operation = ""
		if operations[acl] == nil {
			rows = append(rows, acl)
		}
		operations[acl] = append(operations[acl], operation)
	}
	return s.Print(listed, func(page *display.Page) {
		if heading != "" {
			page.Linef("%s", heading)
		}
		table := page.Table("PRINCIPAL", "PERMISSION", "OPERATIONS", "RESOURCE", "NAME", "HOST")
		for _, row := range rows {
			var permission any = "allow"
			if row.Deny {
				permission = display.Alert("deny")
			}
			table.Row(row.Principal, permission, operations[row], word(row.Resource), nameOf(row), row.Host)
		}
	})
}

// word spells one of Kafka's names as the command line does.
func word[T ~string](name T) string {
	return strings.ReplaceAll(strings.ToLower(string(name)), "_", "-")
}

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
