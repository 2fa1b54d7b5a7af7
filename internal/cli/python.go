package cli

import (
	"net"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/internal/python"
	"github.com/coordd/coordd/internal/table"
)

// newPythonRuntime is the command that the Python package starts. Its arguments are the numbers of inherited sockets.
func newPythonRuntime() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "py-worker CONTROL SPAWNER",
		Short:   "Be the worker of a Python job, whose run() starts this command",
		Example: "  coordd py-worker 3 4",
		Args:    arguments("CONTROL", "SPAWNER"),
		Hidden:  true,
	}
	lake := cmd.Flags().Bool("lake", false, "the job uses Parquet or Iceberg")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if *lake && table.Parquet == nil {
			return execLake()
		}
		cfg := python.Config{Log: cmd.ErrOrStderr(), Orphaned: func() { os.Exit(1) }}
		if cfg.Control, err = inheritedSocket(args[0]); err != nil {
			return err
		}
		if cfg.Spawner, err = inheritedSocket(args[1]); err != nil {
			return err
		}
		return python.Run(cmd.Context(), cfg)
	}
	return cmd
}

func inheritedSocket(number string) (*net.UnixConn, error) {
	fd, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return nil, usagef("%q is not a file descriptor; this command is for the Python package to run", number)
	}
	return python.Socket(int(fd))
}
