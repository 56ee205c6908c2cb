package access

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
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
