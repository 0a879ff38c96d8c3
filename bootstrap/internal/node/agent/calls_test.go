package agent

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestAHostIsCalledAfterEveryHangUpUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const script = "HangUp Answer HangUp Silence Silence Answer End"
		events, happened := strings.Fields(script), []string{}
		next := func(yes, no string) func() bool {
			return func() bool {
				event := events[len(happened)]
				if event != yes && event != no {
					t.Fatalf("after %v it expected %s or %s", happened, yes, no)
				}
				happened = append(happened, event)
				return event == yes
			}
		}
		if keepCalling(t.Context(), true, next("HangUp", "End"), next("Answer", "Silence")); len(happened) != len(events) {
			t.Errorf("it stopped after %v", happened)
		}
	})
}
