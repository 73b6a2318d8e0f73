# Rolls the package and the site files out: to one device, then a quarter at a time. Any failure stops the rest.
#
#   ansible-playbook -i inventory.ini deploy/fleet/rollout.yml -e version=0.1.0 -e sites=$PWD/sites
- name: Roll Outfall out
  hosts: outfall
  become: true
  gather_facts: false
  serial: "{{ batches | default([1, '25%']) }}"
  max_fail_percentage: 0
  vars:
    package: outfall_{{ version }}_{{ architecture.stdout }}.deb
    packages: "{{ playbook_dir }}/../../dist"
    site: /etc/outfall/site.toml
    # Beside the real one, so that its relative paths hold.
    candidate: /etc/outfall/site.toml.candidate
    # The service's user and environment, which may hold the broker's password.
    as_service: systemd-run --quiet --pipe --wait --collect --uid=outfall --property=EnvironmentFile=-/etc/outfall/environment

  tasks:
    - name: Ask for the system's architecture, which on a Pi may not be the kernel's
      ansible.builtin.command: dpkg --print-architecture
      register: architecture
      changed_when: false
      check_mode: false

    - name: Refuse a system that has no package
      ansible.builtin.assert:
        that: architecture.stdout in ['arm64', 'amd64']
        fail_msg: "This system is {{ architecture.stdout }}, and Outfall needs 64 bits; install the 64-bit OS"
        quiet: true

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ packages }}/{{ package }}"
        dest: /var/cache/outfall.deb
        mode: "0644"

    - name: Ask what is installed
      ansible.builtin.command: dpkg-query --show --showformat='${db:Status-Status} ${Version}' outfall
      register: installed
      changed_when: false
      failed_when: false
      check_mode: false

    # Ansible's apt module would first fetch python3-apt, from a network that is not there.
    - name: Install the package
      ansible.builtin.command: dpkg --install --force-confold /var/cache/outfall.deb
      when: installed.stdout != 'installed ' ~ version
      changed_when: true
      notify: Restart Outfall

    - name: Copy the site file
      ansible.builtin.copy:
        src: "{{ sites }}/{{ inventory_hostname }}.toml"
        dest: "{{ candidate }}"
        group: outfall
        mode: "0640"

    - name: Check it against the device's broker and model
      ansible.builtin.command: "{{ as_service }} outfall doctor {{ candidate }} --state /var/lib/outfall --listen 0s"
      changed_when: false

    - name: Put it in place
      ansible.builtin.copy:
        src: "{{ candidate }}"
        dest: "{{ site }}"
        remote_src: true
        backup: true
        group: outfall
        mode: "0640"
      notify: Restart Outfall

    - name: Restart now if anything changed
      ansible.builtin.meta: flush_handlers

    - name: Have the service run, now and at every boot
      ansible.builtin.systemd:
        name: outfall
        enabled: true
        state: started

    - name: Look for a model
      ansible.builtin.find:
        path: /var/lib/outfall
        pattern: "*.outfall"
        recurse: true
      register: models

    # A device that has never been flashed cannot see yet, so it need only be online.
    - name: Wait until it is online and can see
      ansible.builtin.command: "{{ as_service }} outfall status {{ site }}"
      register: status
      vars:
        is_well: "{{ status.rc == 0 or (models.matched == 0 and ': online, ' in status.stdout) }}"
      until: is_well | bool
      retries: "{{ patience_s | default(300) | int // 10 + 1 }}"
      delay: 10
      failed_when: not is_well | bool
      changed_when: false

  handlers:
    - name: Restart Outfall
      ansible.builtin.systemd:
        name: outfall
        state: restarted
