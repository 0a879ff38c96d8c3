#!/bin/bash
# Runs a command in the virtual machine of this container. The status is 255 if it could not be reached.
terminal=-T
[ ! -t 0 ] || terminal=-t
exec ssh -F /machine/ssh_config $terminal guest "cd / && exec env ${*@Q}"
