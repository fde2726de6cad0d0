# The course's only entry point; `make help` lists the commands. scripts/main.py does the work.

PYTHON ?= python3

# A reader's text reaches Python through the environment, unexpanded: neither make nor the shell
# ever reads it as code.
SETTINGS := LESSON ARGS GPU PROGRAM NVCC CUDNN_HOME PYTHON
$(foreach name,$(SETTINGS),$(eval export COURSE_$(name) := $$(value $(name))))
unexport $(SETTINGS)
export COURSE_GOAL = $@
export COURSE_CALLER := $(value PWD)
export COURSE_TYPED := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))

MAIN = @"$${COURSE_PYTHON:-python3}" scripts/main.py
COMMANDS := help run test list all trace exercise challenge hint progress standalone evidence \
            reproduce sanitize bench explain check pytorch frontend cards versions mutate \
            conform pages docs dist lint clean

MAKEFLAGS += --no-print-directory --no-builtin-rules
.NOTPARALLEL:
.PHONY: $(COMMANDS) FORCE

$(COMMANDS):
	$(MAIN)

build/%: FORCE
	$(MAIN)

# Any other goal names a lesson, as in `make 01`.
.DEFAULT:
	$(MAIN)
