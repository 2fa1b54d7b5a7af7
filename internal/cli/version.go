package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/internal/version"
)

// addVersionFlag does without cobra's own flag, whose text only a template can change. A template can call any method
// by name, so the linker would keep every exported method of every library in the binary.
func addVersionFlag(root *cobra.Command) {
	asked, otherwise := root.Flags().BoolP("version", "v", false, "version for coordd"), root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if !*asked {
			return otherwise(cmd, args)
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "coordd", version.String())
		return err
	}
}

func newVersion() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  coordd version --json",
		Args:    arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return result(cmd, v, func(p *page) { p.linef("coordd %s (%s, %s)", v.Version, v.Go, v.Platform) })
		},
	}
	jsonFlag(cmd)
	return cmd
}
