package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/internal/version"
)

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
