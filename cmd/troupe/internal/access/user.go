// Package access holds the commands that manage users, ACLs and quotas.
package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages/textfile"
)

func UserCommand(p cli.Process) *cobra.Command {
	return cli.Group("user", "Manage the users who sign in with a password", listUsers(p), createUser(p), changePassword(p), deleteUser(p))
}

type userJSON struct {
	Name       string             `json:"name"`
	Mechanisms []client.Mechanism `json:"mechanisms,omitempty"`
}

func userNames(ctx context.Context, admin *client.Admin) (names []string, err error) {
	users, err := admin.Users(ctx)
	for _, user := range users {
		names = append(names, user.Name)
	}
	return names, err
}

func listUsers(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the users", Args: cli.Args()}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		users, err := s.Admin.Users(ctx)
		if err != nil {
			return err
		}
		listed := []userJSON{}
		for _, user := range users {
			listed = append(listed, userJSON(user))
		}
		return s.Print(listed, func(page *display.Page) {
			table := page.Table("USER", "MECHANISMS")
			for _, user := range users {
				table.Row(user.Name, user.Mechanisms)
			}
		})
	})
}

func createUser(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make a user",
		Long: "Make a user, who has no rights until an ACL gives some.\n" + passwordHelp,
		Example: `  troupe user create billing
  troupe user create billing --password-file billing.txt`,
	}
	return setPassword(p, cmd, false, "Created user %s.")
}

func changePassword(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "password NAME", Short: "Change a user's password",
		Long:              "Change a user's password. Connections that have signed in stay open.\n" + passwordHelp,
		ValidArgsFunction: p.Complete(userNames),
	}
	return setPassword(p, cmd, true, "Changed the password of user %s.")
}

const passwordHelp = "The password is asked for at a terminal, and otherwise read from standard input."

// setPassword is the body of both commands. They are separate so that a mistyped name
// neither creates a user nor changes the password of an existing one.
func setPassword(p cli.Process, cmd *cobra.Command, existing bool, done string) *cobra.Command {
	cmd.Args = cli.Args("NAME")
	file := cmd.Flags().String("password-file", "", "a `FILE` with the new password")
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		name := args[0]
		if bare, typed := strings.CutPrefix(name, userType); typed {
			return cli.Usagef("give the user's name without its type: %s", bare)
		}
		switch names, err := userNames(ctx, s.Admin); {
		case err != nil:
			return err
		case existing && !slices.Contains(names, name):
			return fmt.Errorf("there is no user %q: make one with 'troupe user create'", name)
		case !existing && slices.Contains(names, name):
			return fmt.Errorf("user %q exists already: change the password with 'troupe user password'", name)
		}
		password, err := newPassword(ctx, s, name, *file)
		if err != nil {
			return err
		}
		if err := s.Admin.SetPassword(ctx, name, password); err != nil {
			return err
		}
		return s.Print(userJSON{Name: name}, func(page *display.Page) { page.Linef(done, name) })
	})
}

// maxPassword leaves room for a PLAIN sign-in within a broker's limit before sign-in.
const maxPassword = 1024

func newPassword(ctx context.Context, s *cli.Session, user, file string) (string, error) {
	if file == "" && s.Terminal.In {
		password, err := s.AskPassword(ctx, "New password for "+user)
		if err != nil {
			return "", err
		}
		again, err := s.AskPassword(ctx, "The same again")
		if err == nil && again != password {
			err = errors.New("the two passwords differ, so nothing was changed")
		}
		return password, err
	}
	var text string
	var err error
	if file != "" {
		text, err = textfile.ReadFile(file)
	} else {
		text, err = textfile.ReadAll(io.LimitReader(s.Stdin, 64*maxPassword))
	}
	if err != nil {
		return "", fmt.Errorf("reading the password: %w", err)
	}
	switch password := strings.TrimRight(text, "\r\n"); {
	case password == "":
		return "", errors.New("the password is empty: give it on standard input, or with --password-file")
	case len(password) > maxPassword || strings.ContainsAny(password, "\r\n"):
		return "", fmt.Errorf("the password must be one line of %d bytes at most", maxPassword)
	default:
		return password, nil
	}
}

func deleteUser(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Delete a user", Args: cli.Args("NAME"), ValidArgsFunction: p.Complete(userNames),
		Long: "Delete a user's passwords. The user's ACLs and quotas stay, and so do connections that have\n" +
			"signed in: 'troupe acl remove NAME' takes the rights from those at once.",
	}
	yes := cli.YesFlag(cmd)
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		name := args[0]
		if err := s.Confirm(ctx, *yes, "Delete user %s?", name); err != nil {
			return err
		}
		// This is only for a hint, so it may fail, as it does where ACLs are not in force.
		acls, _ := s.Admin.ACLs(ctx)
		if err := s.Admin.DeleteUser(ctx, name); err != nil {
			return err
		}
		if slices.ContainsFunc(acls, func(acl client.ACL) bool { return acl.Principal == userType+name }) {
			s.Notef("ACLs still name %s, and serve its open connections: 'troupe acl remove %[1]s' deletes them.", name)
		}
		return s.Print(userJSON{Name: name}, func(page *display.Page) { page.Linef("Deleted user %s.", name) })
	})
}
