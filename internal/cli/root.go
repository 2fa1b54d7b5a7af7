// Package cli is the coordd command: flags in, text or JSON out.
//
// Results go to standard output and everything else to standard error. The exit code is 0 on
// success, 1 on failure and 2 on bad usage. No text from a user, a worker or a node reaches the
// terminal unescaped.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func newRoot() *cobra.Command {
	root := group("coordd", "Consistent checkpoints and exactly-once output for any group of workers",
		newDemo(),
		newCluster(),
		newJob(),
		newSplit(),
		newCheckpoint(),
		newSavepoint(),
		newStorage(),
		newFlink(),
		newServe(),
		newDashboard(),
		newTLS(),
		newPipe(),
		newPythonRuntime(),
		newVersion(),
	)
	root.Example = `  coordd demo            # three nodes, a job, and leaders killed under it
  coordd serve --dev     # one node, ready for work
  coordd pipe --job upper --from in --to out -- tr a-z A-Z`
	addVersionFlag(root)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(flagError)
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(newCompletion())
	root.SetHelpCommand(newHelp())
	return root
}

// Main runs the command that args name, and returns its exit code. The first SIGINT or SIGTERM ends
// the command's context, and a second one ends the process.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return run(ctx, args, os.Stdout, os.Stderr)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.
	root.SetOut(stdout)
	root.SetErr(stderr)
	started := false
	markStart(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !started {
		// Whatever cobra refuses before the command runs is a mistake in flags or arguments.
		err = usageError{err}
	}
	return report(stderr, cmd, err)
}

func markStart(cmd *cobra.Command, started *bool) {
	if body := cmd.RunE; body != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return body(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markStart(sub, started)
	}
}

// group returns a command that only holds others. Its example is the first of each of theirs.
func group(name, short string, subs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.ArbitraryArgs,
		// A mistyped subcommand matters more than the flags that were meant for it.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return unknownCommand(cmd, args[0])
			}
			fmt.Fprint(cmd.ErrOrStderr(), cmd.Short, "\n\n", cmd.UsageString())
			return exitCode(2)
		},
	}
	// Cobra takes the word after an unknown flag for its value, which would break "--json job list".
	cmd.Flags().Bool("json", false, "")
	cmd.Flags().Lookup("json").Hidden = true

	var examples []string
	for _, sub := range subs {
		first, _, _ := strings.Cut(sub.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	cmd.AddCommand(subs...)
	return cmd
}

func unknownCommand(parent *cobra.Command, typed string) error {
	var names, elsewhere []string
	for _, sub := range parent.Commands() {
		if slices.Contains(sub.SuggestFor, typed) {
			return usagef("unknown command %q; did you mean %q?", typed, sub.Name())
		}
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
		for _, leaf := range sub.Commands() {
			if leaf.Name() == typed {
				elsewhere = append(elsewhere, fmt.Sprintf("%q", sub.Name()+" "+typed))
			}
		}
	}
	if len(elsewhere) > 0 {
		return usagef("unknown command %q; did you mean %s?", typed, strings.Join(elsewhere, " or "))
	}
	return usagef("unknown command %q%s", typed, didYouMean(typed, names))
}

func newHelp() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND...]",
		Short:   "Show help for a command",
		Example: "  coordd help job stop",
		RunE: func(cmd *cobra.Command, args []string) error {
			target, rest, err := cmd.Root().Find(args)
			if err != nil {
				return usageError{err}
			}
			if len(rest) > 0 && target.HasSubCommands() {
				return unknownCommand(target, rest[0])
			}
			target.InitDefaultHelpFlag()
			return target.Help()
		},
	}
}
